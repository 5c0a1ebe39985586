# Only these rules use the network. They are local, so compute nodes need none.


rule download:
    input:
        after=study.input("download", "after"),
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
        real_cores=study.needs("download").real_cores,
    params:
        job=study.job,
        study=study.settings,
    shell:
        "{params.job} --study {params.study:q}" " --output {output:q} 2>&1 | tee {log:q}"


rule prepare:
    input:
        downloads=study.input("prepare", "downloads"),
        # In a module: the files that a rule of the user's makes.
        made=study.users_files("prepare"),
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
        real_cores=study.needs("prepare").real_cores,
    params:
        job=study.job,
        study=study.settings,
    shell:
        "{params.job} --study {params.study:q}" " --output {output:q} 2>&1 | tee {log:q}"
