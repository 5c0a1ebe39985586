# tokentilt's workflow. It runs config.yaml, the study given with --configfile, or a module's `config`.
from snakemake.utils import min_version

from tokentilt.study.rules import load

min_version("9.19")

# Its name within a user's workflow, if it is part of one.
module_name = None if workflow.snakefile == workflow.main_snakefile else __name__ or "tokentilt"

# --configfile merges into the default config, which would leak the default's datasets into a study.
if not (workflow.overwrite_configfiles or module_name):

    configfile: f"{workflow.basedir}/config.yaml"


# The study, checked. Each rule takes these from it:
#   study.recipe      a small file that is written anew when the output is out of date, so the job runs
#   study.by_key      an input whose date alone does not rerun the job, as after copying the results
#   study.downloads   the same, for the files and Hub models that the job needs
#   study.settings    the settings that decide the output
#   study.job         the command, which calls the function of the rule's name in tokentilt/study/jobs/
# A rule of your own needs none of them: give it paths under RESULTS as inputs, and `gpu=1` if it uses one.
# Outputs are marked `update`, so that a job can keep what has not changed, such as a model's weights.
# The priorities run the rules in order, so that no core is left waiting for one late training.
study = load(workflow, config, module_name)


include: "workflow/rules/common.smk"


report: "workflow/report/study.rst"


# These count what this machine has, and must not hold back submission to a cluster.
resource_scopes:
    gpu="local",
    gpu_slots="local",
    real_cores="local",


# It comes first, and so is the default target unless a user's workflow has its own.
rule all:
    input:
        RESULTS / "tables/analysis.json",
        RESULTS / "summary.json",
        RESULTS / "report.html",
        lambda _: [report(figure, category="Figures") for figure in study.figures()],


include: "workflow/rules/data.smk"
include: "workflow/rules/train.smk"
include: "workflow/rules/attribute.smk"
include: "workflow/rules/reliance.smk"
include: "workflow/rules/analyse.smk"
include: "workflow/rules/report.smk"
