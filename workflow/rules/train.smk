rule train:
    input:
        # All datasets, so that a fault in any file shows before long work starts.
        study.once_due(layout.MODEL, study.datasets, study.model_downloads),
    output:
        study.path(layout.MODEL),
    log:
        study.path("logs/train/{dataset}/{model}/{seed}.log"),
    conda:
        "../../envs/tokentilt.yaml"
    threads: study.threads
    resources:
        gpu=study.gpu,
        gpu_model=study.gpu_model,
        mem_mb=study.memory("train"),
        runtime=study.runtime("train"),
        real_cores=study.real_cores,
        slurm_partition=study.partition,
        slurm_account=study.account,
    params:
        command=study.command("train.py"),
        gpu=study.gpu_flag,
    shell:
        "{params.command} {threads} {params.gpu} {wildcards} 2>&1 | tee {log:q}"
