"""How often an audit finds a planted fault, and how often it blames a sound model."""

from functools import partial

import faulty
import leaks
import pytest
import readers_of_context as readers

import tokentilt
from validation.simulation import QUICK, Bound, Simulation


def with_fault(kind, seed):
    """Audit a word-counting function with this fault. Half of the audits have no labels."""
    predict, texts, labels = faulty.planted(kind, seed)
    labels = labels if seed % 2 or kind == "one_class" else None
    findings = tokentilt.audit(predict, texts, ["occlusion"], labels=labels, analysis=QUICK).findings
    if kind == "sound":
        return {"any finding": not findings.empty}
    return {"found": kind in set(findings["kind"])}


FAULTS = [
    Simulation(
        kind,
        partial(with_fault, kind),
        {"found": Bound(at_least=0.9), "any finding": Bound(at_most=0.07)},
        trials=40,
        first_seed=2000,
    )
    for kind in (*faulty.KINDS, "sound")
]


def of_readers(seed):
    """Audit a reader that prefers the ends of its context, and a fair one."""
    options = {"instances": 24, "seed": seed, "generate": True, "analysis": {"resamples": 200, "sanity": 0}}
    cases = readers.cases(24, seed)
    with pytest.MonkeyPatch.context() as patch:
        readers.install(patch)
        biased = tokentilt.audit(readers.reader(in_the_middle=0.75), cases, ["exact_shap"], **options)
        fair = tokentilt.audit(readers.reader(), cases, ["exact_shap"], **options)
    return {
        "the preference is found": "order" in set(biased.findings["kind"]),
        "exact Shapley values are blamed": "method" in set(biased.scorecard["skew_source"]),
        "the fair reader gets a finding": not fair.findings.empty,
    }


READERS = [
    Simulation(
        "24 texts",
        of_readers,
        {
            "the preference is found": Bound(at_least=0.9),
            "exact Shapley values are blamed": Bound(at_most=0.07),
            "the fair reader gets a finding": Bound(at_most=0.1),
        },
        trials=30,
        first_seed=7000,
    )
]


def with_markers(count, seed):
    """Audit a word-counting function into which `count` markers have leaked."""
    predict, texts = leaks.leaky(seed, count)
    findings = tokentilt.audit(predict, texts, ["occlusion"], analysis=QUICK, instances=48).findings
    named = {word.strip("()") for word in findings.query("kind == 'word'")["subject"]}
    found = {f"{marker} is found": marker.strip("()") in named for marker in leaks.MARKERS[:count]}
    return found | {"any other finding": len(findings) > sum(found.values())}


LEAKED_WORDS = [
    Simulation(
        f"markers: {count}",
        partial(with_markers, count),
        {f"{marker} is found": Bound(at_least=0.9) for marker in leaks.MARKERS}
        | {"any other finding": Bound(at_most=0.07)},
        trials=40,
        first_seed=1000,
    )
    for count in (0, 1, 2)
]
