site_name: tokentilt
theme: readthedocs
watch: [src]

nav:
  - index.md
  - installation.md
  - tutorial.md
  - Guides:
      - explaining.md
      - auditing.md
      - answers.md
      - conversations.md
      - reliance.md
      - judges.md
      - gates.md
      - models.md
      - served.md
      - other-tasks.md
      - studies.md
      - clusters.md
  - Reference:
      - api.md
      - configuration.md
      - methods.md
      - advice.md
      - metrics.md
      - formats.md
      - architecture.md
  - Measurements:
      - validation.md
      - performance.md
      - replication.md

validation:
  anchors: warn
  omitted_files: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_section_style: list
            heading_level: 3
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
