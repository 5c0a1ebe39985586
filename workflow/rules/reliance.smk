rule reliance:
    input:
        dataset=study.input("reliance", "dataset"),
        model=study.input("reliance", "model"),
        downloads=study.input("reliance", "downloads"),
    output:
        study.path(layout.RELIANCE),
    log:
        study.path("logs/reliance/{dataset}/{model}/{seed}.log"),
    conda:
        "../../envs/tokentilt.yaml"
    threads: study.needs("reliance").threads
    resources:
        **study.needs("reliance").with_model,
    params:
        job=study.job,
        study=study.settings,
        gpu=study.needs("reliance").gpu_source,
    shell:
        "{params.job} --study {params.study:q} --threads {threads} --gpu {params.gpu}"
        " --input dataset {input.dataset:q} --input model {input.model:q} --output {output:q} 2>&1 | tee {log:q}"
