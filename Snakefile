# tokentilt's workflow. It runs config.yaml, the study given with --configfile, or a module's `config`.
from snakemake.utils import min_version

from tokentilt.store import layout
from tokentilt.study.rules import load

min_version("9.27")

# Its name within a user's workflow, if it is part of one.
module_name = None if workflow.snakefile == workflow.main_snakefile else __name__ or "tokentilt"

# --configfile merges into the default config, which would leak the default's datasets into a study.
if not (workflow.overwrite_configfiles or module_name):

    configfile: f"{workflow.basedir}/config.yaml"


# A file is due when the key stored in it is not the study's, whatever its date.
# study/steps.py has the table of rules, with the files behind each input.
study = load(workflow, config, module_name)


report: "workflow/report/study.rst"


wildcard_constraints:
    dataset=study.name,
    model=study.name,
    method=study.name,
    seed=r"\d+",


# These count what this machine has, and must not hold back submission to a cluster.
resource_scopes:
    gpu="local",
    gpu_slots="local",
    real_cores="local",


# It comes first, and so is the default target unless a user's workflow has its own.
rule all:
    input:
        study.path(layout.ANALYSIS),
        study.path(layout.REPORT),
        study.path("report.html"),
        lambda _: [report(figure, category="Figures") for figure in study.figures()],


include: "workflow/rules/data.smk"
include: "workflow/rules/train.smk"
include: "workflow/rules/attribute.smk"
include: "workflow/rules/reliance.smk"
include: "workflow/rules/analyse.smk"
include: "workflow/rules/report.smk"
