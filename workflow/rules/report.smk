# It writes figures/ too. That is no output, since Snakemake would delete a user's own files with it.
rule report:
    input:
        analysis=study.input("report", "analysis"),
        tables=rules.analyse.output.tables,
    output:
        page=report(study.path("report.html"), category="Report"),
        record=study.path(layout.REPORT),
    log:
        study.path("logs/report.log"),
    conda:
        "../../envs/tokentilt.yaml"
    threads: 1
    resources:
        **study.needs("report").without_model,
    params:
        job=study.job,
        study=study.settings,
    shell:
        "{params.job} --study {params.study:q}"
        " --input analysis {input.analysis:q}"
        " --output {output.record:q} 2>&1 | tee {log:q}"
