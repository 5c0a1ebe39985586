rule faithfulness:
    input:
        dataset=study.input("faithfulness", "dataset"),
        probe=study.input("faithfulness", "probe"),
        model=study.input("faithfulness", "model"),
        downloads=study.input("faithfulness", "downloads"),
        attributions=study.input("faithfulness", "attributions"),
    output:
        study.path(layout.DELETIONS),
    log:
        study.path("logs/faithfulness/{dataset}/{model}/{seed}.log"),
    conda:
        "../../envs/tokentilt.yaml"
    threads: study.needs("faithfulness").threads
    resources:
        **study.needs("faithfulness").with_model,
    params:
        job=study.job,
        study=study.settings,
        gpu=study.needs("faithfulness").gpu_source,
    shell:
        "{params.job} --study {params.study:q} --threads {threads} --gpu {params.gpu}"
        " --input dataset {input.dataset:q} --input probe {input.probe:q} --input model {input.model:q}"
        " --input attributions {input.attributions:q} --output {output:q} 2>&1 | tee {log:q}"


rule analyse:
    input:
        datasets=study.input("analyse", "datasets"),
        models=study.input("analyse", "models"),
        attributions=study.input("analyse", "attributions"),
        deletions=study.input("analyse", "deletions"),
        phrases=study.input("analyse", "phrases"),
    output:
        record=study.path(layout.ANALYSIS),
        tables=[report(study.path(f"tables/{name}.csv"), category="Tables") for name in layout.TABLES],
    log:
        study.path("logs/analyse.log"),
    conda:
        "../../envs/tokentilt.yaml"
    threads: 1
    resources:
        **study.needs("analyse").without_model,
    params:
        job=study.job,
        study=study.settings,
    shell:
        "{params.job} --study {params.study:q}"
        " --input datasets {input.datasets:q} --input models {input.models:q}"
        " --input attributions {input.attributions:q} --input deletions {input.deletions:q}"
        " --input phrases {input.phrases:q} --output {output.record:q} 2>&1 | tee {log:q}"
