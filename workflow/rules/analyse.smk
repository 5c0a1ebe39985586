rule faithfulness:
    input:
        study.if_stale(layout.DELETIONS),
        study.model,
        study.dataset,
        study.attributions_of,
    output:
        study.path(layout.DELETIONS),
    log:
        study.path("logs/faithfulness/{dataset}/{model}/{seed}.log"),
    conda:
        "../../envs/tokentilt.yaml"
    threads: study.threads
    resources:
        gpu=study.gpu,
        gpu_model=study.gpu_model,
        mem_mb=study.memory("faithfulness"),
        runtime=study.runtime("faithfulness"),
        real_cores=study.real_cores,
        slurm_partition=study.partition,
        slurm_account=study.account,
    params:
        command=study.command("faithfulness.py"),
        gpu=study.gpu_flag,
    shell:
        "{params.command} {threads} {params.gpu} {wildcards} 2>&1 | tee {log:q}"


rule analyse:
    input:
        study.if_stale(layout.ANALYSIS),
        study.everything(),
    output:
        study.path(layout.ANALYSIS),
        [report(study.path(f"tables/{name}.csv"), category="Tables") for name in layout.TABLES],
    log:
        study.path("logs/analyse.log"),
    conda:
        "../../envs/tokentilt.yaml"
    threads: 1
    resources:
        mem_mb=study.memory("reduce"),
        runtime=study.runtime("reduce"),
        slurm_partition=study.partition,
        slurm_account=study.account,
    params:
        command=study.command("analyse.py"),
    shell:
        "{params.command} {threads} cpu 2>&1 | tee {log:q}"
