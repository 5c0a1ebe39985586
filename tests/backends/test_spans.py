"""Taggers and extractive readers, against their own calls and plain loops."""

import numpy as np
import pytest
import span_models
import torch
import transformers as hf
from span_models import QUESTIONS, TEXTS
from typer.testing import CliRunner

import tokentilt
from tokentilt import InputError
from tokentilt.cli import app

pytestmark = pytest.mark.filterwarnings("ignore")


def hidden(ids, place, filler, tokenizer):
    """The inputs with one token masked or deleted."""
    changed = {name: values.clone() for name, values in ids.items()}
    if filler == "mask":
        changed["input_ids"][0, place] = tokenizer.mask_token_id
        return changed
    return {name: torch.cat([values[:, :place], values[:, place + 1 :]], 1) for name, values in ids.items()}


def check_entities(model, tokenizer, texts, strategy):
    pipeline = hf.pipeline(
        "ner", model=model, tokenizer=tokenizer, aggregation_strategy=strategy, device="cpu"
    )
    given = (
        (model, texts, ["occlusion"], tokenizer) if strategy == "first" else (pipeline, texts, ["occlusion"])
    )
    rows = tokentilt.explain(*given)
    expected = [
        (number, f"{text[one['start'] : one['end']].strip()}: {one['entity_group']}", one["score"])
        for number, text in enumerate(texts)
        for one in pipeline(text)
    ]
    found = rows.groupby("instance")[["text_instance", "target_name", "probability"]].first()
    assert len(expected) > len(texts)
    assert [(number, name) for number, name, _ in expected] == list(
        zip(found["text_instance"], found["target_name"], strict=True)
    )
    assert np.allclose(found["probability"], [score for *_, score in expected], atol=1e-5)


@torch.no_grad()
def check_occlusion_of_entities(model, tokenizer, text, filler):
    rows = tokentilt.explain(model, [text], {"occlusion": {"filler": filler}}, tokenizer)
    ids = tokenizer(text, return_tensors="pt")
    tags = model(**ids).logits[0].argmax(-1)
    for _, own in rows.groupby("instance"):
        entity = own[own["distance"].isin([0])]
        firsts = entity.loc[~entity["token"].str.startswith("##"), "position"].to_numpy()

        def score(inputs, places, firsts=firsts):
            return float(model(**inputs).logits[0].softmax(-1)[places, tags[firsts]].mean())

        assert entity["special"].all() and not entity["score"].any()
        for row in own[~own["special"]].itertuples():
            moved = firsts - (filler == "delete") * (row.position < firsts)
            expected = score(ids, firsts) - score(hidden(ids, row.position, filler, tokenizer), moved)
            assert row.score == pytest.approx(expected, abs=1e-5)


@torch.no_grad()
def check_reader(model, tokenizer, pair, filler):
    rows = tokentilt.explain(model, [pair], {"occlusion": {"filler": filler}}, tokenizer)
    encoding = tokenizer(*pair, return_tensors="pt")
    output = model(**encoding)
    context = [place for place, side in enumerate(encoding.sequence_ids()) if side == 1]
    spans = [(first, last) for first in context for last in context if first <= last]
    first, last = max(spans, key=lambda span: output.start_logits[0, span[0]] + output.end_logits[0, span[1]])

    def probability(inputs, shift=0):
        output = model(**inputs)
        return float(
            output.start_logits[0].softmax(0)[first - shift] * output.end_logits[0].softmax(0)[last - shift]
        )

    answer = pair[1][encoding.token_to_chars(first).start : encoding.token_to_chars(last).end].strip()
    assert set(rows["target_name"]) == {answer}
    whole = probability(encoding)
    assert rows["probability"][0] == pytest.approx(whole, abs=1e-5)
    explained = rows[~rows["special"]]
    assert len(explained) == sum(side is not None for side in encoding.sequence_ids()) - (last - first + 1)
    for row in explained.itertuples():
        without = probability(
            hidden(encoding, row.position, filler, tokenizer), filler == "delete" and row.position < first
        )
        assert row.score == pytest.approx(whole - without, abs=1e-5)


@pytest.mark.parametrize("strategy", ["first", "simple", "max"])
@pytest.mark.parametrize("architecture", ["bert", "roberta", "modernbert"])
def test_each_entity_of_the_pipeline_is_an_instance_with_its_score(architecture, strategy):
    check_entities(*span_models.tagger(architecture), TEXTS, strategy)


@pytest.mark.parametrize("filler", ["mask", "delete"])
def test_an_entity_stays_in_place_while_other_tokens_are_hidden(filler):
    check_occlusion_of_entities(*span_models.tagger(), TEXTS[0], filler)


@pytest.mark.parametrize("filler", ["mask", "delete"])
@pytest.mark.parametrize("architecture", ["bert", "distilbert", "roberta"])
def test_a_readers_span_is_explained_by_question_and_context(architecture, filler):
    for pair in QUESTIONS:
        check_reader(*span_models.reader(architecture), pair, filler)


def test_a_reader_that_hardly_chooses_its_span_says_so():
    model, tokenizer = span_models.reader()
    sure = tokentilt.explain(model, [("cat?", "naps well")], ["occlusion"], tokenizer)
    model.qa_outputs.weight.data *= 0.01  # so that each of over 20 tokens is about as likely
    unsure = tokentilt.explain(model, QUESTIONS[:1], ["occlusion"], tokenizer)
    for rows in (sure, unsure):
        assert (rows["caveat"] == "unsure").all() == (rows["probability"][0] < 0.01)
    assert "very unsure" in repr(tokentilt.show(unsure))


def test_a_text_that_is_one_entity_alone_has_nothing_to_score():
    model, tokenizer = span_models.tagger()
    model.classifier.bias.data[1] = 100  # every word is a person
    with pytest.raises(InputError, match="no context to score"):
        tokentilt.explain(model, ["soup"], ["occlusion"], tokenizer)
    rows = tokentilt.explain(model, ["soup", "the cat"], ["occlusion"], tokenizer)
    assert set(rows["text_instance"]) == {1}
    assert any("one entity alone" in note for note in rows.attrs["tokentilt"]["notes"])


def test_scores_that_went_through_a_csv_file_keep_their_spaces(tmp_path):
    rows = tokentilt.explain(span_models.tagger()[0], TEXTS[:1], ["occlusion"], span_models.tagger()[1])
    rows.to_csv(tmp_path / "scores.csv", index=False)
    done = CliRunner().invoke(app, ["analyse", str(tmp_path / "scores.csv"), "--out", str(tmp_path / "out")])
    assert done.exit_code == 0, done.output
    examples = tokentilt.load(tmp_path / "out").examples
    assert set(examples.groupby("instance")["surface"].agg("".join)) == {TEXTS[0]}


def test_the_entities_of_one_text_count_as_one_text():
    model, tokenizer = span_models.tagger()
    rows = tokentilt.explain(model, [*TEXTS, TEXTS[0]], ["occlusion"], tokenizer)
    card = tokentilt.analyse(rows).scorecard.iloc[0]
    assert (card["n"], card["independent_n"]) == (rows["instance"].nunique(), 3) and card["n"] > 8


def test_a_page_has_each_text_once_with_a_choice_of_its_entities():
    model, tokenizer = span_models.tagger()
    rows = tokentilt.explain(model, TEXTS, ["occlusion"], tokenizer, evidence=True)
    shown = tokentilt.show(rows)
    assert "Explanations of 3 texts" in shown.html
    assert (
        shown.html.count('role="radiogroup"')
        == (rows.groupby("text_instance")["instance"].nunique() > 1).sum()
        > 0
    )
    assert shown.html.count('<b class="focus">') == rows["instance"].nunique()
    name = rows["target_name"][0]
    assert f"Text 0: found {name}" in str(shown) and f"[{name.rpartition(':')[0]}]" in str(shown)
    pooled = tokentilt.show(tokentilt.by_word(rows))
    assert pooled.html.count('<b class="focus">') == rows["instance"].nunique()


@pytest.mark.real
def test_a_real_tagger():
    name = "dslim/bert-base-NER"
    loaded = hf.AutoModelForTokenClassification.from_pretrained(name), hf.AutoTokenizer.from_pretrained(name)
    texts = [
        "Ana Roig flew from Sonmarg to New York for Siemens.",
        "Washington said that Jordan plays in Chicago.",
    ]
    check_entities(*loaded, texts, "first")
    check_occlusion_of_entities(*loaded, texts[0], "mask")
    assert tokentilt.explain(name, texts[:1], ["random"])["target_name"][0] == "Ana Roig: PER"


@pytest.mark.real
def test_a_real_reader():
    name = "distilbert/distilbert-base-cased-distilled-squad"
    loaded = hf.AutoModelForQuestionAnswering.from_pretrained(name), hf.AutoTokenizer.from_pretrained(name)
    pair = ("Who built the mill?", "Tom keeps the inn. The mill was built by Ana Roig in 1902.")
    check_reader(*loaded, pair, "mask")
    assert tokentilt.explain(name, [pair], ["random"])["target_name"][0] == "Ana Roig"
