# What a job needs under `snakemake --sdm conda`. The package itself is taken from where Snakemake runs.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      - captum==0.9.0
      - datasets==5.2.0
      - filelock==4.7.0
      - greenlet==3.5.6
      - huggingface_hub==2.8.0
      - Jinja2==3.1.6
      - lime==0.2.0.1
      - matplotlib==3.11.2
      - numpy==2.4.6
      - openpyxl==3.1.5
      - pandas==3.1.2
      - pyarrow==27.0.0
      - pydantic==2.14.4
      - PyYAML==6.0.5
      - rich==15.0.0
      - scikit-learn==1.9.1
      - scipy==1.17.1
      - seaborn==0.13.2
      - shap==0.51.0
      - tokenizers==0.23.3
      - torch==2.13.0
      - transformers==5.27.1
