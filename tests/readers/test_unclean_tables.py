"""Files on which a guess can go wrong give the clean file's result, or name the flag that settles it."""

import json
from unittest.mock import ANY

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_tables import delimited, read, workbook, write

from tokentilt import InputError
from tokentilt.config.study import Study
from tokentilt.core.notes import Note
from tokentilt.datasets.building import build
from tokentilt.datasets.corpus import PLAIN
from tokentilt.readers.columns import Wanted
from tokentilt.readers.tables import Format
from tokentilt.readers.texts import from_file
from tokentilt.report.notes import in_words

TEXTS = [
    "The kettle stopped after a week.",
    "Can I order a spare lid?",
    "It boils fast and looks good.",
    "The handle gets far too hot.",
    "Is the cable long enough for me?",
    "My second one in ten years.",
]
LABELS = ["fault", "question", "praise"] * 2
ROWS = [list(row) for row in zip(TEXTS, LABELS, strict=True)]
RECORDS = [{"text": text, "label": label} for text, label in ROWS]


def each(template):
    return "\n".join(
        template.format(n=n + 1, bit=n % 2, text=text, label=label) for n, (text, label) in enumerate(ROWS)
    )


CLEAR = {
    "label-is-a-usual-header.csv": delimited(ROWS),
    "label-first.csv": delimited([row[::-1] for row in ROWS]),
    "label-is-a-usual-header.xlsx": workbook(ROWS),
    "thousands.csv": delimited([[text, "1 200" if text == TEXTS[0] else 4] for text in TEXTS]),
    "own-header.csv": delimited([["remark", "kind"], *ROWS]),
    "survey.csv": delimited([["What do you think of it?", "stars"], *([text, 4] for text in TEXTS)]),
    "numbered-header.csv": pd.DataFrame(ROWS).to_csv(index=False),
    "title-is-a-usual-header.csv": delimited([["Reviews"], *ROWS]),
    "title-and-own-header.csv": delimited([["Reviews"], ["remark", "kind"], *ROWS]),
    "wide-title.csv": delimited([["Review", "spring"], ["text", "label"], *ROWS]),
    "wide-title-and-own-header.csv": delimited([["Exported", "May"], [], ["remark", "kind"], *ROWS]),
    "total.csv": delimited([["text", "stars"], *([text, 4] for text in TEXTS), ["Total", 24]]),
    "ids-under-a-usual-header.jsonl": each('{{"id": {n}, "text": "{text}", "question": "q{n}"}}'),
    "fasttext.txt": each("__label__{label} {text}"),
    "fasttext-two-labels.train": each("__label__{label} __label__{bit} {text}"),
    "fasttext-comma.txt": each("__label__{bit} , {text}"),
    "fasttext-last.txt": each("{text}\t__label__{bit}"),
    "columns-and-records.json": json.dumps({"columns": ["text", "label"], "data": RECORDS}),
    "count-and-records.json": json.dumps({"columns": 2, "data": RECORDS}),
    "service.json": json.dumps({"message": "ok", "warnings": ["slow"], "reviews": RECORDS}),
    "split.json": pd.DataFrame(RECORDS).to_json(orient="split"),
    "table.json": pd.DataFrame(RECORDS).to_json(orient="table"),
    "index.json": pd.DataFrame(RECORDS).to_json(orient="index"),
    "rows.json": json.dumps([["text", "label"], *ROWS]),
    "indented.jsonl": "\n".join(json.dumps(record, indent=1) for record in RECORDS),
    "fenced.csv": f"```csv\n{delimited([['text', 'label'], *ROWS])}```\n",
    "array.jsonl": json.dumps(RECORDS),
}


@pytest.mark.parametrize("name", CLEAR)
def test_clear_evidence_gives_the_clean_texts(tmp_path, name):
    assert read(write(tmp_path, name, CLEAR[name]))[0] == TEXTS


def test_fasttext_gives_its_labels(tmp_path):
    assert read(write(tmp_path, "a.txt", CLEAR["fasttext.txt"]), label="label") == (TEXTS, LABELS)


def test_labels_match_in_any_unicode_form_and_are_never_the_text(tmp_path):
    path = write(tmp_path, "a.csv", delimited([["text", "label"], ["a", "ｃａｆé"], ["b", "cafe\u0301"]]))
    assert read(path, label="label")[1] == ["café", "café"]
    with pytest.raises(InputError, match="both text and label"):
        read(path, label="1")


def test_a_text_that_starts_like_a_header_is_one_text(tmp_path):
    texts = [TEXTS[0], "Question, why so loud?", "Comment, please", *TEXTS]
    assert read(write(tmp_path, "a.csv", "\n".join(["review", *texts])))[0] == texts


def test_prose_is_not_taken_for_labels(tmp_path):
    texts = [f"{start} the lid {end}" for start in ("Is", "Was", "Why is") for end in ("good", "bad")] * 3
    assert read(write(tmp_path, "a.txt", "\n".join(texts)))[0] == texts


@pytest.mark.parametrize(
    ("name", "content", "flag", "remedy"),
    [
        ("a.txt", each("{bit} {text}"), "--separator space", {"separator": "space"}),
        ("a.txt", each("Positive {text}"), "--separator space", {"separator": "space"}),
        ("a.label", each("ASK:{label} {text}"), "--separator space", {"separator": "space"}),
        ("a.txt", each("{n}. {text}"), "--separator space", {"separator": "space"}),
        ("a.txt", each("{text}@{label}"), "--separator '@'", {"separator": "@"}),
        ("a.txt", each("{text};very {label}"), "';' or lines", {"separator": ";", "header": False}),
        ("a.txt", each("w{bit}, {text}"), "',' or lines", {"separator": ","}),
        (
            "a.csv",
            delimited([[TEXTS[0], "review"], *([t, "x"] for t in TEXTS[1:])]),
            "--no-header",
            {"header": False},
        ),
        ("a.csv", "\n".join(["Spring export", "review", *TEXTS]), "--header", {"header": True}),
    ],
    ids=lambda value: str(value)[:12],
)
def test_an_unclear_file_is_refused_and_its_flag_gives_the_clean_texts(tmp_path, name, content, flag, remedy):
    with pytest.raises(InputError, match=flag):
        read(write(tmp_path, name, content))
    assert read(tmp_path / name, **remedy)[0] == TEXTS


STRAY = [f"{'' if n != 1 else chr(34)}{text}{'' if n != 3 else chr(34)}" for n, text in enumerate(TEXTS)]


@pytest.mark.parametrize("layout", ["{text},{label}", "{label};{text}", "{n},{text},{label}", "{n}\t{text}"])
def test_two_stray_quotes_swallow_no_rows(tmp_path, layout):
    rows = [layout.format(n=n, text=text, label=LABELS[n]) for n, text in enumerate(STRAY)]
    header = layout.format(n="id", text="text", label="label")
    assert read(write(tmp_path, "a.csv", "\n".join([header, *rows])))[0] == STRAY


def test_a_text_of_several_lines_stays_one_text(tmp_path):
    texts = ["Dear shop,\nit cost 1,000\nThanks, Ann", *TEXTS]
    rows = [["text", "label"], *([text, 1] for text in texts)]
    assert read(write(tmp_path, "a.csv", delimited(rows)))[0] == texts
    rows[1][0] = rows[1][0].replace("\n", "_x000D_\n")
    assert read(write(tmp_path, "a.xlsx", workbook(rows)))[0] == texts


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", each('{n}\t"{text}"\n{label}\nNote:\n'), "records of several lines"),
        ("a.txt", each("{text}\n{bit}"), "records of several lines"),
        ("a.txt", each("item/stars: {bit}\nitem/text: {text}\n"), "records of several lines"),
        ("a.txt", each("{text} {bit}"), "a label or number beside each text"),
        ("a.csv", each('"{text},{label}"'), "a label or number beside each text"),
        ("a.csv", "Well, no, then,1\n" * 2 + each("{text},{bit}"), "may be a header or a text"),
        ("a.csv", '"text","label"\n' + each('"{text}","1"') + '\n"a \\"b\\"","1"', "line 8: a quote"),
        ("a.csv", "id,label\n" + each("{n},{label}"), "only labels and numbers"),
        ("a.csv", "review,kind\n" + each(",{label}"), "only labels and numbers"),
        ("a.xls", "<html><table><tr><td>text</td></tr></table></html>", "not a text file"),
        ("a.jsonl", json.dumps({"text": ["two", "words"]}), "row 1.*is a list"),
        ("a.json", json.dumps({"text": ["two", "words"], "label": 1}), "row 1.*is a list"),
        ("a.json", json.dumps([{"text": {"en": "fine"}}]), "row 1.*an object"),
        ("a.parquet", pd.DataFrame({"text": [["two", "words"]]}).to_parquet(), "is a list"),
        ("a.parquet", pd.DataFrame({"text": [b"two words"]}).to_parquet(), "bytes"),
        ("a.csv", pd.DataFrame({"text": [text.split() for text in TEXTS]}).to_csv(), "is a list"),
        ("a.json", "[" * 100_000, "not valid JSON"),
        ("a.json", "1" * 5000, "not valid JSON"),
        ("a.json", json.dumps([{f"k{n}": 1} for n in range(5000)]), "5000 columns, which most rows lack"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_structure_never_becomes_text(tmp_path, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(write(tmp_path, name, content))


ENCODED = [
    ("cp1250", "Czajnik przestał działać już w środę, więc go zwróciłem."),
    ("cp1250", "Konvice přestala fungovat už ve středu, škoda peněz."),
    ("cp1251", "Чайник перестал работать уже через неделю."),
    ("cp1252", "La bouilloire était très chère, et déjà cassée."),
    ("cp1252", "It’s “fine” for £20, I guess."),
    ("cp1253", "Ο βραστήρας χάλασε μέσα σε μία εβδομάδα."),
    ("cp1254", "Su ısıtıcısı bir hafta sonra çalışmayı bıraktı, değmez."),
    ("cp932", "このやかんは一週間で壊れてしまいました。"),
    ("gbk", "这个水壶用了一个星期就坏了，我很失望。"),
    ("iso8859-2", "Czajnik przestał działać już w środę, więc go zwróciłem."),
    ("mac-roman", "It’s a café kettle, and that’s “fine” for the price."),
]


@pytest.mark.parametrize(("encoding", "text"), ENCODED)
def test_an_encoding_is_never_guessed(tmp_path, encoding, text):
    path = write(tmp_path, "a.csv", delimited([["text"], [text]]).encode(encoding))
    with pytest.raises(InputError, match=r"line 2.*--encoding"):
        read(path)
    assert read(path, encoding=encoding)[0] == [text]


def test_the_first_note_shows_what_was_read_and_cannot_drive_a_terminal(tmp_path):
    rows = [["Export"], ["text", "label"], ["\x1b[2Jred\nalert " + "x" * 500, 1], *ROWS]
    what, title = from_file(write(tmp_path, "a.csv", delimited(rows)), Format(), Wanted()).shown_notes
    note = in_words(what)
    assert note.startswith("Read 7 texts from the column 'text' of a.csv. The first is '\\x1b[2Jred\\nal")
    assert title == Note("title_row", row=1, content="Export") and note.isprintable() and len(note) < 250


def test_a_study_shows_what_it_read_and_counts_what_it_could_not(tmp_path):
    write(tmp_path, "a.json", json.dumps([*RECORDS, {"text": {"en": "Fine."}, "label": "fault"}]))
    settings = {"datasets": {"d": {"kind": "table", "test": "a.json"}}, "models": {"m": {"kind": "bilstm"}}}
    shown = []
    spec = Study.parse(settings, context=tmp_path).datasets["d"]
    splits = build(spec, lambda path: path, PLAIN._replace(show_note=shown.append))
    assert shown == [
        Note("file_read", rows=7, columns=["text"], file="a.json", first=[TEXTS[0]]).about("test")
    ]
    assert sorted(text.segments[0] for text in splits.test) == sorted(TEXTS)
    assert splits.notes == [Note("unreadable_rows", count=1, total=7, first=ANY).about("test")]
    assert "row 7" in splits.notes[0].values["first"]


words = st.sampled_from(["soup", "review", "Text", "NA", "007", "1,5", '"so"', "a;b", "x|y", "well,", "it's"])
sentences = st.lists(words, min_size=4, max_size=8).map(" ".join)
labels = st.sampled_from([["0", "1"], ["question", "comment"], ["very good", "bad"]])


@settings(max_examples=200)
@given(
    texts=st.lists(sentences, min_size=4, max_size=9),
    classes=labels,
    header=st.sampled_from([None, ["text", "label"], [" Review ", "Stars"], ["remark", "kind"]]),
    title=st.sampled_from([[], [["Reviews"]], [["Shop export"], []]]),
    order=st.sampled_from([1, -1]),
    form=st.sampled_from([",", ";", "\t", "|", "xlsx", "json"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_a_table_in_any_form_is_read_back_or_a_flag_is_named(
    tmp_path_factory, texts, classes, header, title, order, form, encoding, newline
):
    rows = [[text, classes[n % 2]] for n, text in enumerate(texts)]
    rows = title + [row[::order] for row in ([header] if header else []) + rows]
    if form in ("xlsx", "json"):
        name, content = f"a.{form}", workbook(rows) if form == "xlsx" else json.dumps(rows).encode(encoding)
    else:
        name, content = "a.csv", delimited(rows, form, lineterminator=newline).encode(encoding)
    try:
        found = read(write(tmp_path_factory.getbasetemp(), name, content))[0]
    except InputError as error:
        assert header != ["text", "label"] and "--" in str(error)
    else:
        assert found == texts


@pytest.mark.parametrize(
    ("form", "separator"), [("{}:other {}", "space"), ("{}: {}", "space"), ("{}:{}", ":")]
)
@pytest.mark.parametrize("rare", [False, True])
def test_a_label_joined_to_its_text_is_refused_with_the_flag_that_parts_them(form, separator, rare, tmp_path):
    labels = ["ABBR" if rare and n == 7 else ("NUM", "LOC", "HUM")[n * n % 11 % 3] for n in range(60)]
    labels = [label.lower() for label in labels] if separator == ":" else labels
    texts = [f"where are the boats of pier {number} ?" for number in range(60)]
    (tmp_path / "q.txt").write_text("\n".join(map(form.format, labels, texts)))
    with pytest.raises(InputError, match=f"--separator '?{separator}"):
        read(tmp_path / "q.txt")
    assert read(tmp_path / "q.txt", separator=separator)[0] == texts
