# Only these rules use the network. They are local, so compute nodes need none.
# They go first, so that a fault in any dataset shows before long work starts.


rule download:
    input:
        recipe=study.recipe("download"),
    output:
        update(RESULTS / "downloads/{file}"),
    log:
        RESULTS / "logs/download/{file}.log",
    priority: 3
    localrule: True
    conda:
        "../../envs/tokentilt.yaml"
    threads: 1
    resources:
        mem_mb=1000,
        runtime=120,
        real_cores=needs.real_cores,
    params:
        settings=study.settings("download"),
        job=study.job,
    shell:
        "{params.job} 2>&1 | tee {log:q}"


rule prepare:
    input:
        recipe=study.recipe("prepare"),
        downloads=study.downloads("prepare"),
        made=study.made_by_users_rules,  # in a module
    output:
        update(RESULTS / "datasets/{dataset}.parquet"),
    log:
        RESULTS / "logs/prepare/{dataset}.log",
    priority: 3
    localrule: True
    conda:
        "../../envs/tokentilt.yaml"
    threads: 1
    resources:
        mem_mb=4000,
        runtime=60,
        real_cores=needs.real_cores,
    params:
        settings=study.settings("prepare"),
        job=study.job,
    shell:
        "{params.job} 2>&1 | tee {log:q}"
