# Finds the phrases that one model relies on.
rule reliance:
    input:
        recipe=study.recipe("reliance"),
        dataset=study.by_key("reliance", RESULTS / "datasets/{dataset}.parquet"),
        model=study.by_key("reliance", RESULTS / "models/{dataset}/{model}/{seed}/tokentilt.json"),
        downloads=study.downloads("reliance"),
    output:
        update(RESULTS / "reliance/{dataset}/{model}/{seed}.parquet"),
    log:
        RESULTS / "logs/reliance/{dataset}/{model}/{seed}.log",
    conda:
        "../../envs/tokentilt.yaml"
    threads: needs.threads
    resources:
        **needs.placement("reliance"),
        gpu=needs.gpu,
        mem_mb=needs.mem_mb("reliance"),
        runtime=needs.runtime("reliance"),
    params:
        settings=study.settings("reliance"),
        job=study.job,
    shell:
        "{params.job} 2>&1 | tee {log:q}"
