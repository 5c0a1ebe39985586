# It writes figures/ too. Which figures there are depends on the findings, so they are not declared.
rule report:
    input:
        recipe=study.recipe("report"),
        analysis=RESULTS / "tables/analysis.json",
        tables=expand(RESULTS / "tables/{table}", table=TABLES),
    output:
        record=update(RESULTS / "summary.json"),
        page=update(report(RESULTS / "report.html", category="Report")),
    log:
        RESULTS / "logs/report.log",
    conda:
        "../../envs/tokentilt.yaml"
    threads: 1
    resources:
        **needs.placement("report"),
        mem_mb=needs.mem_mb("report"),
        runtime=needs.runtime("report"),
    params:
        settings=study.settings("report"),
        job=study.job,
    shell:
        "{params.job} 2>&1 | tee {log:q}"
