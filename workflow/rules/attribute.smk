rule attribute:
    input:
        study.once_due(layout.ATTRIBUTIONS, study.model, study.dataset, study.leader),
    output:
        study.path(layout.ATTRIBUTIONS),
    log:
        study.path("logs/attribute/{dataset}/{model}/{seed}/{method}.log"),
    conda:
        "../../envs/tokentilt.yaml"
    threads: study.threads
    resources:
        gpu=study.gpu,
        gpu_model=study.gpu_model,
        mem_mb=study.memory("attribute"),
        runtime=study.runtime("attribute"),
        real_cores=study.real_cores,
        slurm_partition=study.partition,
        slurm_account=study.account,
    params:
        command=study.command("attribute.py"),
        gpu=study.gpu_flag,
    shell:
        "{params.command} {threads} {params.gpu} {wildcards} 2>&1 | tee {log:q}"
