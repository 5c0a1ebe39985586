rule report:
    input:
        study.if_stale(layout.REPORT),
        rules.analyse.output,
    output:
        report(study.path("report.html"), category="Report"),
        report(directory(study.path("figures")), patterns=["{name}.png"], category="Figures"),
        study.path(layout.REPORT),
    log:
        study.path("logs/report.log"),
    conda:
        "../../envs/tokentilt.yaml"
    threads: 1
    resources:
        mem_mb=study.memory("reduce"),
        runtime=study.runtime("reduce"),
        slurm_partition=study.partition,
        slurm_account=study.account,
    params:
        command=study.command("report.py"),
    shell:
        "{params.command} {threads} cpu 2>&1 | tee {log:q}"
