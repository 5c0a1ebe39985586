# Fine-tunes one model, or takes it as it is, and measures its accuracy. The weights lie beside the output.
rule train:
    input:
        recipe=study.recipe("train"),
        dataset=study.by_key("train", RESULTS / "datasets/{dataset}.parquet"),
        downloads=study.downloads("train"),
    output:
        update(RESULTS / "models/{dataset}/{model}/{seed}/tokentilt.json"),
    log:
        RESULTS / "logs/train/{dataset}/{model}/{seed}.log",
    wildcard_constraints:
        model=one_of(name for name in MODELS if name not in KEPT_STEPS),
    priority: 2
    conda:
        "../../envs/tokentilt.yaml"
    threads: needs.threads
    resources:
        **needs.placement("train"),
        gpu=needs.gpu,
        mem_mb=needs.mem_mb("train"),
        runtime=needs.runtime("train"),
    params:
        settings=study.settings("train"),
        job=study.job,
    shell:
        "{params.job} 2>&1 | tee {log:q}"


# Measures the accuracy of a checkpoint that a training kept, under `train.keep_steps`.
rule evaluate:
    input:
        recipe=study.recipe("evaluate"),
        dataset=study.by_key("evaluate", RESULTS / "datasets/{dataset}.parquet"),
        model=study.by_key("evaluate", whole_training),
    output:
        update(RESULTS / "models/{dataset}/{model}/{seed}/tokentilt.json"),
    log:
        RESULTS / "logs/evaluate/{dataset}/{model}/{seed}.log",
    wildcard_constraints:
        model=one_of(KEPT_STEPS),
    priority: 2
    conda:
        "../../envs/tokentilt.yaml"
    threads: needs.threads
    resources:
        **needs.placement("evaluate"),
        gpu=needs.gpu,
        mem_mb=needs.mem_mb("evaluate"),
        runtime=needs.runtime("evaluate"),
    params:
        settings=study.settings("evaluate"),
        job=study.job,
    shell:
        "{params.job} 2>&1 | tee {log:q}"
