# Runs the deletion tests of every method on one model and seed, and the diagnostics of that model.
rule faithfulness:
    input:
        recipe=study.recipe("faithfulness"),
        dataset=study.by_key("faithfulness", RESULTS / "datasets/{dataset}.parquet"),
        probe=study.by_key("faithfulness", shuffled_control),
        model=study.by_key("faithfulness", RESULTS / "models/{dataset}/{model}/{seed}/tokentilt.json"),
        downloads=study.downloads("faithfulness"),
        attributions=attributions_of_run,
    output:
        update(RESULTS / "deletions/{dataset}/{model}/{seed}.parquet"),
    log:
        RESULTS / "logs/faithfulness/{dataset}/{model}/{seed}.log",
    conda:
        "../../envs/tokentilt.yaml"
    threads: needs.threads
    resources:
        **needs.placement("faithfulness"),
        gpu=needs.gpu,
        mem_mb=needs.mem_mb("faithfulness"),
        runtime=needs.runtime("faithfulness"),
    params:
        settings=study.settings("faithfulness"),
        job=study.job,
    shell:
        "{params.job} 2>&1 | tee {log:q}"


# Reduces the whole grid to tables.
rule analyse:
    input:
        recipe=study.recipe("analyse"),
        datasets=expand(RESULTS / "datasets/{dataset}.parquet", dataset=DATASETS_AND_CONTROLS),
        models=expand(
            RESULTS / "models/{dataset}/{model}/{seed}/tokentilt.json",
            dataset=DATASETS,
            model=MODELS,
            seed=SEEDS,
        ),
        attributions=expand(
            RESULTS / "attributions/{dataset}/{model}/{seed}/{method}.parquet",
            only(grid.cells),
            dataset=DATASETS_AND_CONTROLS,
            model=MODELS,
            seed=SEEDS,
            method=METHODS,
        ),
        deletions=expand(
            RESULTS / "deletions/{dataset}/{model}/{seed}.parquet",
            only(grid.deletions),
            dataset=DATASETS,
            model=MODELS,
            seed=SEEDS,
        ),
        phrases=expand(
            RESULTS / "reliance/{dataset}/{model}/{seed}.parquet",
            only(grid.reliances),
            dataset=DATASETS,
            model=MODELS,
            seed=SEEDS,
        ),
    output:
        record=update(RESULTS / "tables/analysis.json"),
        tables=[update(report(RESULTS / f"tables/{table}", category="Tables")) for table in TABLES],
    log:
        RESULTS / "logs/analyse.log",
    conda:
        "../../envs/tokentilt.yaml"
    threads: 1
    resources:
        **needs.placement("analyse"),
        mem_mb=needs.mem_mb("analyse"),
        runtime=needs.runtime("analyse"),
    params:
        settings=study.settings("analyse"),
        job=study.job,
    shell:
        "{params.job} 2>&1 | tee {log:q}"


# Without this, Snakemake would hand a table of earlier settings to a user's rule as a file that needs no making.
rule earlier_table:
    input:
        study.refuse_table,
    output:
        RESULTS / "tables/{table}",
    wildcard_constraints:
        table=one_of(study.earlier_tables()),
