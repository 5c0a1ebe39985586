"""`cite`: which sources are confirmed, and how that is shown."""

import json

import chats
import numpy as np
import pandas as pd
import pytest
import readers_of_context as readers
from chats import CASE, PASSAGES, PROMPT, ids_of
from typer.testing import CliRunner

import tokentilt
from tokentilt.cli import app
from tokentilt.core.progress import Progress
from tokentilt.methods import resolve
from tokentilt.report.citations import Citations
from tokentilt.run.citing import citation_rows
from tokentilt.run.preparation import ModelRequest, prepare

pytestmark = pytest.mark.filterwarnings("ignore:The model (finds|had not)")

COLUMNS = "instance id statement statement_text position source_text score rank drop cited"


@pytest.mark.parametrize("form", ["llama", "t5"])
def test_each_statement_has_the_scores_and_the_drop_of_a_plain_loop(form):
    model, tokenizer = chats.build(form, initializer_range=0.5)
    table = tokentilt.cite(model, [CASE], ["occlusion"], tokenizer, prompt=PROMPT, answer="reply").citations
    answer, first = ids_of(tokenizer, CASE["reply"]), len(ids_of(tokenizer, "The cat naps."))

    def output(statement, removed):
        kept = [one for place, one in enumerate(PASSAGES) if place not in removed]
        by_token = chats.by_token(model, ids_of(tokenizer, chats.rendered(tokenizer, kept)), answer)
        return np.split(by_token, [first])[statement].sum()

    assert list(table)[:10] == COLUMNS.split() and table["cited"].any()
    assert table["statement_text"].unique().tolist() == ["The cat naps.", "It was good."]
    for statement, rows in table.groupby("statement"):
        whole = output(statement, [])
        assert rows["score"].tolist() == pytest.approx(
            [whole - output(statement, [i]) for i in range(4)], abs=1e-3
        )
        cited = rows.loc[rows["cited"], "position"].tolist()
        assert rows["drop"].tolist() == pytest.approx([whole - output(statement, cited)] * 4, abs=1e-3)


def cited(monkeypatch, log_probability, passages="ABCDEF"):
    readers.install(monkeypatch)
    request = ModelRequest.parse({"model": lambda texts: [*map(log_probability, texts)], "generate": True})
    model, (text,), _ = prepare(request, [{"text": [*passages]}], None, ["lasso"], "predicted", Progress())
    table = pd.DataFrame(citation_rows(model.engine, text, "lasso", resolve("lasso")["lasso"], 0))
    return "".join(table.loc[table["cited"], "source_text"]), " ".join(
        repr(Citations(table, {0: []})).split()
    )


@pytest.mark.parametrize(
    ("log_probability", "sources", "verdict"),
    [
        (
            lambda text: np.log(100) * ("B" in text),
            "B",
            "rests on passage 2. Without that, the model is 100 times",
        ),
        (lambda text: 5.0 * ("B" in text or "E" in text), "BE", "Without them, the model is 150 times"),
        (lambda text: 5.0 * ("A" in text and "C" in text), "AC", "Without them, the model is 150 times"),
        (lambda text: 20.0 * ("A" in text) + 2 * ("C" in text), "A", "over a million times"),
        (lambda text: 0.5 * ("A" in text) - 3 * ("B" in text), "", "does not rest on the context"),
        (lambda text: 5.0 * bool(text), "", "No one passage is needed for it"),
    ],
)
def test_sources_are_confirmed_also_where_one_stands_in_for_another(
    monkeypatch, log_probability, sources, verdict
):
    found, shown = cited(monkeypatch, log_probability)
    assert found == sources and verdict in shown and "not the same as being true to it" in shown


def test_a_source_is_not_cited_for_being_any_text_at_all(monkeypatch):
    assert cited(monkeypatch, lambda text: 4.0 * bool(text) + 3 * ("B" in text), "ABCD")[0] == "B"


def test_users_text_stays_text_and_the_table_is_saved(tmp_path):
    model, tokenizer = chats.build("llama")
    hostile = "<script>x</script> \x1b[2J"
    case = {"id": hostile, "question": hostile, "text": f"{hostile} A cat. The soup.", "reply": hostile}
    result = tokentilt.cite(model, [case], tokenizer=tokenizer, prompt=PROMPT, answer="reply")
    assert set(result.citations["unit"]) == {"sentence"} and "\x1b" not in repr(result)
    for page in (result.save(tmp_path / "page.html").read_text(), result._repr_html_()):
        assert "<script" not in page and "&lt;script&gt;" in page
    pd.testing.assert_frame_equal(pd.read_parquet(result.save(tmp_path / "a.parquet")), result.citations)


@pytest.mark.usefixtures("no_figures")
@pytest.mark.slow
def test_the_command_takes_an_audits_advice_and_a_files_columns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for part in chats.build("llama", initializer_range=0.5):
        part.save_pretrained("llm")
    orders = np.random.default_rng(0).permuted([range(4)] * 16, axis=1)
    cases = [
        CASE | {"id": number, "question": f"{number}?", "text": [PASSAGES[place] for place in order]}
        for number, order in enumerate(orders)
    ]
    (tmp_path / "qa.jsonl").write_text("\n".join(map(json.dumps, cases)))

    def run(*words):
        result = CliRunner().invoke(
            app, [*words[:1], "llm", "qa.jsonl", "--prompt", PROMPT, "--answer", "reply", *words[1:]]
        )
        assert result.exit_code == 0, result.exception
        return result.output

    assert "tokentilt cite llm TABLE --like a" in run("audit", "--out", "a", "--methods", "exact_shap,random")
    for _ in range(2):
        assert "Using exact_shap with --unit passage" in run("cite", "--like", "a", "--out", "c.csv")
    direct = tokentilt.cite("llm", cases, ["exact_shap"], prompt=PROMPT, answer="reply").citations
    saved = pd.read_csv("c.csv")
    assert saved["id"].tolist() == saved["instance"].tolist()
    assert saved["score"].tolist() == pytest.approx(direct["score"].tolist(), abs=1e-4)


def test_a_passage_keeps_the_users_number_after_blank_ones(monkeypatch):
    sources, shown = cited(monkeypatch, lambda text: 5.0 * ("B" in text), ["", "A", " ", "", "B", "C", ""])
    assert sources == "B" and "rests on passage 5." in shown


def test_the_position_of_a_citation_counts_blank_passages():
    model, tokenizer = chats.build("llama")
    case = CASE | {"text": ["", PASSAGES[0], "", PASSAGES[1]]}
    with pytest.warns(UserWarning, match="2 blank passages"):
        found = tokentilt.cite(model, [case], ["occlusion"], tokenizer, prompt=PROMPT, answer="reply")
    assert found.citations["position"].unique().tolist() == [1, 3]
