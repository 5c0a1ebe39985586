"""`cite` on tiny networks, held to plain loops; and its files and its command."""

import json

import chats
import numpy as np
import pandas as pd
import pytest
from chats import CASE, PASSAGES, PROMPT, ids_of
from typer.testing import CliRunner

import tokentilt
from tokentilt.cli import app

pytestmark = pytest.mark.filterwarnings("ignore:The model (finds|had not)", "ignore:Read . text")

COLUMNS = "instance id statement statement_text position source_text score rank drop cited"


@pytest.mark.parametrize("form", ["llama", "t5"])
def test_each_statement_has_the_scores_and_the_drop_of_a_plain_loop(form):
    model, tokenizer = chats.build(form, initializer_range=1.0)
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
        alone = [output(statement, set(range(4)) - {i}) - output(statement, range(4)) for i in range(4)]
        assert rows["source_drop"].tolist() == pytest.approx(alone, abs=1e-3)
        cited = rows.loc[rows["cited"], "position"].tolist()
        assert rows["drop"].tolist() == pytest.approx([whole - output(statement, cited)] * 4, abs=1e-3)


@pytest.mark.parametrize("form", ["llama", "mistral", "gpt2", "bloom", "t5"])
def test_the_reply_without_the_cited_sources_is_that_of_generate(form):
    model, tokenizer = chats.build(form, initializer_range=0.5)
    result = tokentilt.cite(model, [CASE], tokenizer=tokenizer, prompt=PROMPT, max_new_tokens=8)
    (change,) = result.changes.itertuples()
    rest = [one for place, one in enumerate(PASSAGES) if place not in change.removed]
    written = chats.generated(model, ids_of(tokenizer, chats.rendered(tokenizer, rest)), 8)
    assert change.reply_without == tokenizer.decode(written, skip_special_tokens=True).strip()


def test_users_text_stays_text_and_the_table_is_saved(tmp_path):
    model, tokenizer = chats.build("llama")
    hostile = "<script>x</script> \x1b[2J"
    case = {"id": hostile, "question": hostile, "text": f"{hostile} A cat. The soup.", "reply": hostile}
    result = tokentilt.cite(model, [case], tokenizer=tokenizer, prompt=PROMPT, answer="reply")
    assert set(result.citations["unit"]) == {"sentence"} and "\x1b" not in repr(result)
    for page in (result.save(tmp_path / "page.html").read_text(), result._repr_html_()):
        assert "<script" not in page and "&lt;script&gt;" in page
    pd.testing.assert_frame_equal(pd.read_parquet(result.save(tmp_path / "a.parquet")), result.citations)


def test_the_command_writes_each_table_and_replaces_no_file_of_the_users(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for part in chats.build("llama", initializer_range=0.5):
        part.save_pretrained("llm")
    (tmp_path / "qa.jsonl").write_text(json.dumps(CASE))
    (tmp_path / "mine.csv").write_text("a,b")

    def run(*words):
        options = ["--prompt", PROMPT, "--max-new-tokens", "6"]
        return CliRunner().invoke(app, ["cite", "llm", "qa.jsonl", *options, *words])

    for _ in range(2):
        result = run("--out", "c.html", "--spans", "s.csv", "--changes", "c.parquet", "--outcome", r"\w+")
        assert result.exit_code == 0 and "Of 1 answer" in result.output
    direct = tokentilt.cite("llm", [CASE], prompt=PROMPT, max_new_tokens=6, outcome=r"\w+")
    assert pd.read_csv("s.csv")["position"].tolist() == direct.spans["position"].tolist()
    assert pd.read_parquet("c.parquet")["removed"][0].tolist() == direct.changes["removed"][0]
    assert "did not write it" in str(run("--spans", "mine.csv").exception)
    assert "the same file" in str(run("--spans", "s.csv", "--out", "s.csv").exception)
    assert (tmp_path / "mine.csv").read_text() == "a,b"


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


def test_the_position_of_a_citation_counts_blank_passages():
    model, tokenizer = chats.build("llama")
    case = CASE | {"text": ["", PASSAGES[0], "", PASSAGES[1]]}
    with pytest.warns(UserWarning, match="2 blank passages"):
        found = tokentilt.cite(model, [case], ["occlusion"], tokenizer, prompt=PROMPT, answer="reply")
    assert found.citations["position"].unique().tolist() == [1, 3]


@pytest.mark.parametrize(("sentences", "unit"), [(3, "sentence"), (1, "token")])
def test_an_audit_of_answers_scores_the_sentences_of_texts_that_have_several(sentences, unit):
    model, tokenizer = chats.build("llama", initializer_range=1.0)
    cases = [
        CASE | {"text": f"Cat {number} naps. " + "It was good. " * (sentences - 1)} for number in range(8)
    ]
    options = {
        "prompt": PROMPT,
        "answer": "reply",
        "instances": 8,
        "analysis": {"resamples": 100, "sanity": 0},
    }
    assert tokentilt.audit(model, cases, ["word_overlap"], tokenizer, **options).metadata.unit == unit
