# The job goes on to the model's cheap cells, so that torch is imported once (study/sharing.py).
# Its output appears whole or not at all, and `test -e` keeps it if one of those cells crashes the process.
rule train:
    input:
        dataset=study.input("train", "dataset"),
        downloads=study.input("train", "downloads"),
        # For `train: false`, the first seed's file.
        same_as=study.input("train", "same_as"),
        # The other datasets, so that a fault in any file shows before long work starts.
        after=study.input("train", "after"),
    output:
        study.path(layout.MODEL),
    log:
        study.path("logs/train/{dataset}/{model}/{seed}.log"),
    conda:
        "../../envs/tokentilt.yaml"
    threads: study.needs("train").threads
    resources:
        **study.needs("train").with_model,
    params:
        job=study.job,
        study=study.settings,
        gpu=study.needs("train").gpu_source,
    shell:
        "{params.job} --study {params.study:q} --threads {threads} --gpu {params.gpu}"
        " --input dataset {input.dataset:q} --input same_as {input.same_as:q}"
        " --output {output:q} 2>&1 | tee {log:q} || test -e {output:q}"
