"""Models of embeddings, against their own calls and plain loops."""

import pandas as pd
import pytest
import span_models
from span_models import QUESTIONS

import tokentilt

PROMPTS = {"query": "type: ", "document": "novel: "}


pytestmark = pytest.mark.filterwarnings("ignore")


def cosine(model, query, passage):
    return float(model.similarity(model.encode_query([query]), model.encode_document([passage])))


def check_similarity(model, given, pair, **options):
    """Each word of these texts is one token, so a plain loop can hide it in the string."""
    rows = tokentilt.explain(given, [pair], ["occlusion"], **options)
    whole = cosine(model, *pair)
    assert rows["probability"][0] == pytest.approx(whole, abs=1e-5)
    for row in rows[~rows["special"]].itertuples():
        texts = list(pair)
        texts[row.segment] = f"{pair[row.segment][: row.start]} [MASK] {pair[row.segment][row.end :]}"
        assert row.score == pytest.approx(whole - cosine(model, *texts), abs=1e-5)
    return rows


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"pooling": "cls", "dense": True},
        {"pooling": "max", "prompts": PROMPTS},
        {"prompts": PROMPTS, "include_prompt": False},
    ],
    ids=str,
)
def test_a_similarity_has_the_models_own_pooling_and_prompts(tmp_path, options):
    model = span_models.embedder(tmp_path, **options)
    rows = check_similarity(model, model, QUESTIONS[0])
    assert set(rows.loc[~rows["special"], "segment"]) == {0, 1}
    model.save(str(tmp_path / "saved"))
    check_similarity(model, tmp_path / "saved", QUESTIONS[0], task="similarity")


@pytest.mark.parametrize(("fixed", "explained"), [("first", 1), ("second", 0)])
def test_a_fixed_side_is_encoded_once(tmp_path, fixed, explained):
    model = span_models.embedder(tmp_path)
    rows = check_similarity(model, model, QUESTIONS[0], fixed=fixed)
    assert set(rows.loc[~rows["special"], "segment"]) == {explained}
    width = len(model.tokenizer(QUESTIONS[0][1 - explained])["input_ids"])
    shapes = []
    model[0].auto_model.register_forward_hook(lambda _, __, output: shapes.append(output[0].shape[:2]))

    def rows_of_fixed_side(methods):
        shapes.clear()
        tokentilt.explain(model, QUESTIONS[:1], methods, fixed=fixed)
        return sum(count for count, length in shapes if length == width)

    rows_of_fixed_side(["random"])  # the first call also checks the routes
    assert rows_of_fixed_side(["occlusion", "int_grad_x_input"]) == rows_of_fixed_side(["random"])


def test_a_rival_explains_why_this_passage_and_not_that_one(tmp_path):
    model = span_models.embedder(tmp_path, prompts=PROMPTS)
    query, passage, other = "the good soup", "a fine table", "the cat naps"
    table = pd.DataFrame({"passage": [passage], "query": [query], "other": [other]})
    rows = tokentilt.explain(model, table, {"occlusion": {"filler": "delete"}}, rival="other")

    def lead(query, passage, other):
        return cosine(model, query, passage) - cosine(model, query, other)

    scores = rows.set_index(["segment", "token"])["score"]
    whole = lead(query, passage, other)
    assert rows["probability"][0] == pytest.approx(whole, abs=1e-5)
    assert scores[0, "good"] == pytest.approx(whole - lead("the soup", passage, other), abs=1e-5)
    assert scores[2, "cat"] == pytest.approx(whole - lead(query, passage, "the naps"), abs=1e-5)


@pytest.mark.parametrize("method", ["exact_shap", "int_grad_x_input"])
def test_each_side_is_scored_against_the_whole_of_the_other(tmp_path, method):
    """Two hidden texts are alike, so hiding both at once would turn the signs."""
    model = span_models.embedder(tmp_path)
    pair = [("good soup", "the soup was good")]

    def scores(**options):
        rows = tokentilt.explain(model, pair, [method], unit="word", **options)
        return rows["score"].tolist()

    assert scores() == pytest.approx(scores(fixed="second") + scores(fixed="first"), abs=1e-5)


def test_the_evidence_is_the_real_cosine_without_the_words_of_both_sides(tmp_path):
    model = span_models.embedder(tmp_path)
    pairs = [("good soup cat", "the soup was good"), ("the cat naps", "a cat runs")]
    rows = tokentilt.explain(model, pairs, ["vanilla_grad"], evidence=True)
    assert rows[rows["removed"]].groupby("instance")["segment"].nunique().max() == 2
    for _, own in rows[~rows["special"]].groupby("instance"):
        kept = own[~own["removed"]]
        left = [" ".join(kept.loc[kept["segment"] == side, "token"]) for side in (0, 1)]
        assert own["probability_without"].iloc[0] == pytest.approx(cosine(model, *left), abs=1e-5)


def test_a_fixed_text_is_shown_as_text(tmp_path):
    rows = tokentilt.explain(
        span_models.embedder(tmp_path), [("good <b>", "the soup")], ["occlusion"], fixed="first"
    )
    shown = tokentilt.show(rows)
    assert "Fixed text: good <b>" in repr(shown) and "good &lt;b&gt;" in shown.html


@pytest.mark.real
def test_a_real_model_of_embeddings():
    from sentence_transformers import SentenceTransformer

    name = "sentence-transformers/all-MiniLM-L6-v2"
    pair = ("what do cats eat", "most cats live on fish and meat, and sleep all day.")
    rows = check_similarity(SentenceTransformer(name), name, pair, task="similarity", fixed="first")
    assert rows["token"][rows["score"].idxmax()] == "cats"
