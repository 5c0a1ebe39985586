"""The terms that a summary defines are chosen by codes. They must be those that its sentences use."""

import re

import pytest
import showcase

from tokentilt.analysis import reasons
from tokentilt.analysis.advice import Code
from tokentilt.report import terms
from tokentilt.report.summary import summaries
from tokentilt.report.terms import Terms

PATTERNS = {
    Terms.TOP_TOKENS: r"top token|faithful",
    Terms.FAITHFUL: "faithful",
    Terms.RANGE: r"\d%? to -?\d",
}


def used_in(text):
    return {term for term, pattern in PATTERNS.items() if re.search(pattern, text)}


@pytest.mark.parametrize("code", [code for code in Code if code != Code.UNCODED])
def test_each_reason_has_the_terms_of_its_code(code):
    row = summaries(showcase.audit())[0].advised | {"advice_code": code, "provisional": False}
    row |= {"failed_checks": "ties", "own_skew": 0.2, "own_skew_low": 0.1, "own_skew_high": 0.3}
    row |= {"own_skew_n": 40, "own_skew_independent_n": 40}
    assert set(terms.in_gist(row)) == used_in(reasons.gist(row))
    assert set(terms.in_reason(row)) == used_in(reasons.sentence(row))


@pytest.mark.parametrize("brief", [True, False])
def test_a_summary_defines_the_terms_of_its_lines(brief):
    for summary in [*summaries(showcase.audit()), *summaries(showcase.study())]:
        assert set(summary.terms(brief)) == used_in(" ".join(summary.lines(with_methods=not brief)))


@pytest.mark.parametrize("low, is_told", [(0.5, True), (-1, False)])
def test_a_share_of_the_best_ranking_is_told_only_if_its_interval_bounds_it(low, is_told):
    row = summaries(showcase.audit())[0].advised | {"of_possible_n": 6, "of_possible_independent_n": 6}
    row |= {"of_possible": 1.0, "of_possible_low": low, "of_possible_high": 1.0}
    assert ("the best ranking" in reasons.sentence(row)) == is_told
