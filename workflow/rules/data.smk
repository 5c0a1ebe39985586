# Only these rules use the network. They are local, so compute nodes need none.


rule download:
    input:
        study.if_stale(layout.DOWNLOAD),
    output:
        study.path(layout.DOWNLOAD),
    log:
        study.path("logs/download/{file}.log"),
    localrule: True
    conda:
        "../../envs/tokentilt.yaml"
    threads: 1
    resources:
        mem_mb=1000,
        runtime=120,
        real_cores=study.real_cores,
    params:
        command=study.command("download.py"),
    shell:
        "{params.command} {threads} cpu {wildcards} 2>&1 | tee {log:q}"


rule prepare:
    input:
        study.once_due(layout.DATASET, study.dataset_downloads),
    output:
        study.path(layout.DATASET),
    log:
        study.path("logs/prepare/{dataset}.log"),
    localrule: True
    conda:
        "../../envs/tokentilt.yaml"
    threads: 1
    resources:
        mem_mb=4000,
        runtime=60,
        real_cores=study.real_cores,
    params:
        command=study.command("prepare.py"),
    shell:
        "{params.command} {threads} cpu {wildcards} 2>&1 | tee {log:q}"
