# One cell. If an earlier job on its model has computed it, this one only copies it into place.
# Otherwise it computes it, and works ahead as `train` does.
rule attribute:
    input:
        dataset=study.input("attribute", "dataset"),
        model=study.input("attribute", "model"),
        downloads=study.input("attribute", "downloads"),
        # For `train: false` and a method that does not sample, the first seed's file.
        same_as=study.input("attribute", "same_as"),
        # The cell whose computation gives this one's scores as well.
        after=study.input("attribute", "after"),
    output:
        study.path(layout.ATTRIBUTIONS),
    log:
        study.path("logs/attribute/{dataset}/{model}/{seed}/{method}.log"),
    conda:
        "../../envs/tokentilt.yaml"
    threads: study.needs("attribute").threads
    resources:
        **study.needs("attribute").with_model,
    params:
        job=study.job,
        study=study.settings,
        gpu=study.needs("attribute").gpu_source,
    shell:
        "{params.job} --study {params.study:q} --threads {threads} --gpu {params.gpu}"
        " --input dataset {input.dataset:q} --input model {input.model:q} --input same_as {input.same_as:q}"
        " --output {output:q} 2>&1 | tee {log:q} || test -e {output:q}"
