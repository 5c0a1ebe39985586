"""Taggers, extractive readers and models of embeddings, against their own calls and plain loops."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import span_models
import torch
import transformers as hf
import yaml
from running import ENVIRONMENT
from span_models import QUESTIONS, TEXTS
from typer.testing import CliRunner

import tokentilt
from tokentilt import InputError
from tokentilt.cli import app
from tokentilt.methods import METHODS

PROMPTS = {"query": "type: ", "document": "novel: "}
ALL_METHODS = sorted(set(METHODS) - {"word_overlap", "exact_shap"})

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


@pytest.fixture(params=["tagger", "reader", "embedder"])
def subject(request, tmp_path):
    """A model, some texts for it, and its tokenizer."""
    rng = np.random.default_rng(0)
    sentences = [" ".join(rng.choice(span_models.tiny.WORDS[:30], 4)) + "." for _ in range(96)]
    texts = [" ".join(sentences[start : start + 3]) for start in range(0, 96, 3)]
    pairs = [(f"{sentence[:-1]}?", text) for sentence, text in zip(sentences[::-1], texts, strict=False)]
    if request.param == "embedder":
        return span_models.embedder(tmp_path), pairs, None
    model, tokenizer = getattr(span_models, request.param)()
    return model, texts if request.param == "tagger" else pairs, tokenizer


@pytest.mark.parametrize("unit", ["token", "word"])
def test_every_method_runs_and_integrated_gradients_add_up(subject, unit):
    model, texts, tokenizer = subject
    methods = {name: {"instances": 2} for name in ALL_METHODS} | {"lime": {"samples": 50, "instances": 2}}
    methods["int_grad_x_input"] |= {"steps": 200}
    rows = tokentilt.explain(model, texts[:1], methods, tokenizer, unit=unit)
    left_out = {name for name in ALL_METHODS if "attention" in name} if tokenizer is None else set()
    assert set(rows["method"]) == set(ALL_METHODS) - left_out
    assert np.isfinite(rows["score"]).all()
    path = rows[rows["method"] == "int_grad_x_input"]
    assert (path["completeness_gap"].abs() < 0.02 * path["output_change"].abs() + 1e-3).all()


@pytest.mark.parametrize("unit", ["token", "word", "sentence"])
def test_an_audit_runs_by_any_unit_and_the_control_keeps_the_span(subject, unit, tmp_path):
    model, texts, tokenizer = subject
    result = tokentilt.audit(model, texts, ["occlusion", "grad_x_input"], tokenizer, instances=16, unit=unit)
    assert result.scorecard["gain_n"].min() >= 12
    assert "focus" in result.save(tmp_path / "audit").read_text()
    if tokenizer is None:
        return
    position = result.diagnostics.set_index("kind").loc["position"]
    assert position["status"] == "not run" and "span" in position["reason"]
    assert ("distance" in set(result.bias["axis"])) == (unit != "sentence")
    rows = result.attributions.query("method == 'occlusion' and special and distance == 0")
    spans = rows.groupby(["instance", "dataset"])[["token", "position"]].agg(tuple).unstack().dropna()
    for column in ("token", "position") if unit != "sentence" else ():
        natural, shuffled = spans[column].to_numpy().T
        assert len(natural) >= 12 and (natural == shuffled).all()


def test_windows_are_advised_only_where_they_work(subject):
    model, texts, tokenizer = subject
    options = {"tokenizer": tokenizer, "max_length": 14}
    result = tokentilt.audit(model, texts, ["occlusion"], instances=2, **options)
    remedy = result.diagnostics.set_index("kind").loc["unread", "remedy"]
    assert ("--windows" in remedy) == (tokenizer is None)
    if tokenizer is None:
        rows = tokentilt.explain(model, texts[:1], ["occlusion"], windows="mean", fixed="first", **options)
        assert not rows["truncated"].any()


@pytest.mark.slow
def test_all_three_work_in_a_study(tmp_path):
    for name in ("tagger", "reader"):
        for part in getattr(span_models, name)():
            part.save_pretrained(tmp_path / name)
    span_models.embedder(tmp_path).save(str(tmp_path / "embedder"))
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(span_models.tiny.WORDS[:30], 8)) for _ in range(24)]
    pd.DataFrame({"question": [f"{text[:9]}?" for text in texts[::-1]], "context": texts}).to_csv(
        tmp_path / "qa.csv"
    )
    dataset = {"kind": "table", "test": "qa.csv", "label": None, "shuffle": "words"}
    studies = {
        "texts": ({"text": "context"}, {"tagger": {"train": False}}),
        "pairs": (
            {"text": "question", "text_pair": "context"},
            {"reader": {"train": False}, "embedder": {"task": "similarity"}},
        ),
    }
    for name, (columns, models) in studies.items():
        study = {
            "results": name,
            "seeds": [0],
            "datasets": {"qa": dataset | columns},
            "models": {model: {"checkpoint": model, **options} for model, options in models.items()},
            "methods": {"occlusion": {}, "attention": {}},
            "explain": {"instances": 16},
        }
        (tmp_path / f"{name}.yaml").write_text(yaml.safe_dump(study))
        command = [sys.executable, "-m", "tokentilt", "run", tmp_path / f"{name}.yaml"]
        done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
        result = tokentilt.load(tmp_path / name)
        for model, options in models.items():
            rows = result.attributions.query("model == @model and dataset == 'qa' and method == 'occlusion'")
            own = (
                texts
                if name == "texts"
                else [(f"{q[:9]}?", c) for q, c in zip(texts[::-1], texts, strict=True)]
            )
            expected = tokentilt.explain(tmp_path / model, own, ["occlusion"], task=options.get("task"))
            assert (
                len(rows)
                and np.abs(rows["score"].to_numpy()[:, None] - expected["score"].to_numpy()).min(1).max()
                < 1e-5
            )
            assert result.scorecard.query("model == @model")["gain_n"].min() >= 8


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


def test_mistakes_are_refused_with_their_remedy(tmp_path):
    tagger, reader = span_models.tagger(), span_models.reader()
    body = span_models.with_head(hf.AutoModel)
    embedder = (span_models.embedder(tmp_path), None)
    for (model, tokenizer), texts, options, message in [
        (tagger, QUESTIONS, {}, "takes single texts"),
        (tagger, TEXTS, {"target": "PER"}, "`target` is not for a token classifier"),
        (tagger, TEXTS, {"windows": "mean"}, "`windows` is not for"),
        (tagger, TEXTS, {"classes": ["a", "b"]}, "`classes` is not for"),
        (reader, TEXTS, {}, "takes pairs"),
        (reader, [pair[::-1] for pair in QUESTIONS], {}, "seems to be the question"),
        (body, QUESTIONS, {"task": "similarity"}, "Pass a SentenceTransformer"),
        (embedder, TEXTS, {}, "needs pairs"),
        (embedder, QUESTIONS, {"foil": "other"}, "--rival"),
        ((tmp_path / "body", None), QUESTIONS, {"task": "similarity"}, "no sentence-transformers model"),
    ]:
        with pytest.raises(InputError, match=message):
            tokentilt.explain(model, texts, ["occlusion"], tokenizer, **options)
    with pytest.raises(InputError, match="Use `audit`"):
        tokentilt.reliance(tagger[0], TEXTS * 20, tokenizer=tagger[1])
    tagger[0].classifier.bias.data[0] = 100
    with pytest.raises(InputError, match="finds no entity"):
        tokentilt.explain(tagger[0], TEXTS, ["occlusion"], tagger[1])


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


@pytest.mark.real
def test_a_real_model_of_embeddings():
    from sentence_transformers import SentenceTransformer

    name = "sentence-transformers/all-MiniLM-L6-v2"
    pair = ("what do cats eat", "most cats live on fish and meat, and sleep all day.")
    rows = check_similarity(SentenceTransformer(name), name, pair, task="similarity", fixed="first")
    assert rows["token"][rows["score"].idxmax()] == "cats"
