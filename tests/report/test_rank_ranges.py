"""Each range of ranks gets the tables, the figures and the agreement that the top token has."""

import numpy as np
import pandas as pd
import pytest
from planted import one

import tokentilt
from tokentilt.report.figures.catalogue import pictures
from tokentilt.report.papers import paper_tables
from tokentilt.report.summary import summaries

LENGTH, TEXTS = 8, 60


def rows_of(method, seed, second_place):
    """Return random scores whose second-highest is at `second_place`, unless that is None."""
    rng = np.random.default_rng([seed, len(method)])
    rows = []
    for instance in range(TEXTS):
        ranks = rng.permutation(LENGTH)
        if second_place is not None:
            ranks = np.insert(ranks[ranks != 1], second_place, 1)
        cell = {"dataset": "d", "model": "m", "seed": seed, "method": method, "instance": instance}
        rows += [
            cell | {"position": place, "token": f"w{place}", "score": -rank}
            for place, rank in enumerate(ranks)
        ]
    return rows


@pytest.fixture(scope="module")
def rows():
    cells = [("a", 0, 3), ("a", 1, 3), ("bb", 0, 3), ("bb", 1, 5), ("ccc", 0, None), ("ccc", 1, None)]
    return pd.DataFrame([row for cell in cells for row in rows_of(*cell)]).astype({"score": float})


@pytest.fixture(scope="module")
def result(rows):
    return tokentilt.analyse(rows, top_k=[1, 3], ranks=[[2, 2], [7, 12]], resamples=100)


def test_a_range_has_the_papers_table_and_one_of_bias_cons(result):
    tables = {table.name: table for table in paper_tables(result)}
    for suffix in ("", "_top_3", "_ranks_2_2", "_ranks_7_12"):
        assert len(tables[f"kamp_table1{suffix}"].cells) and len(tables[f"bias_cons{suffix}"].cells)
    second = tables["bias_cons_ranks_2_2"]
    assert "token of rank 2" in second.caption
    # Under both seeds `a` has its second token in one place, and `bb` in places that exclude each other.
    assert one(second.cells, axis="position", method="a")["value"] == pytest.approx(0)
    assert one(second.cells, axis="position", method="bb")["value"] == pytest.approx(1)
    key = {"axis": "position", "method": "a", "metric": "agg"}
    assert (
        one(tables["kamp_table1_ranks_2_2"].cells, **key)["value"]
        > 0.8
        > one(tables["kamp_table1"].cells, **key)["value"]
    )


def test_a_top_k_has_the_same_numbers_wherever_it_stands_in_the_list(result, rows):
    alone = tokentilt.analyse(rows, top_k=3, resamples=100)
    key = {"method_a": "a", "method_b": "ccc"}
    expected = one(alone.agreement, measure="top_k_overlap", **key)[["value", "chance"]].tolist()
    assert one(result.agreement, measure="overlap_top_3", **key)[["value", "chance"]].tolist() == expected
    shares = [
        found.causes.query(f"axis == '{axis}'")["share"].tolist()
        for found, axis in ((result, "position_top_3"), (alone, "position"))
    ]
    assert shares[0] and shares[0] == pytest.approx(shares[1], nan_ok=True)


def test_the_overlap_of_a_range_is_that_of_a_plain_count(result, rows):
    for measure, first, last in (("overlap_ranks_2_2", 2, 2), ("overlap_ranks_7_12", 7, LENGTH)):
        picked = rows[(1 - rows["score"]).between(first, last)]
        first_method, second_method = (
            set(
                picked.loc[picked["method"] == name, ["seed", "instance", "position"]].itertuples(index=False)
            )
            for name in ("a", "bb")
        )
        found = one(result.agreement, measure=measure, method_a="a", method_b="bb")
        assert found["value"] == pytest.approx(len(first_method & second_method) / len(first_method))
        assert found["chance"] == pytest.approx((last - first + 1) / LENGTH)


def test_a_range_has_its_figures(result):
    drawn = {picture.name: picture for picture in pictures(result, summaries(result))}
    assert {"consistency_position_ranks_2_2", "ranks_d_m_position_top_3_all"} <= drawn.keys()
    picture = drawn["ranks_d_m_position_ranks_2_2_all"]
    (strips, *_) = picture.draw.args
    heights = next(strip.bars["share"].tolist() for strip in strips if strip.method == "a")
    assert "token of rank 2" in picture.title and heights == pytest.approx(np.eye(LENGTH)[3])
