# Explains a dataset's test texts with one method, on one model and seed.
rule attribute:
    input:
        recipe=study.recipe("attribute"),
        dataset=study.by_key("attribute", RESULTS / "datasets/{dataset}.parquet"),
        model=study.by_key("attribute", explained_model),
        downloads=study.downloads("attribute"),
    output:
        update(RESULTS / "attributions/{dataset}/{model}/{seed}/{method}.parquet"),
    log:
        RESULTS / "logs/attribute/{dataset}/{model}/{seed}/{method}.log",
    priority: 1
    conda:
        "../../envs/tokentilt.yaml"
    threads: needs.threads
    resources:
        **needs.placement("attribute"),
        gpu=needs.gpu,
        mem_mb=needs.mem_mb("attribute"),
        runtime=needs.runtime("attribute"),
    params:
        settings=study.settings("attribute"),
        job=study.job,
    shell:
        "{params.job} 2>&1 | tee {log:q}"
