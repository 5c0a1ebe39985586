"""Files as people save them give the clean file's result, or a message that names the remedy."""

import csv
import gzip
import io
import json

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokentilt import InputError
from tokentilt.readers import labels
from tokentilt.readers.cells import cell_text
from tokentilt.readers.columns import Wanted
from tokentilt.readers.tables import Format, read_table
from tokentilt.readers.texts import from_file

TEXTS = [
    "Lovely soup, warm bread; fine.",
    "NA",
    "null",
    "007",
    'The "café" was dull | cold',
    "=1+1 is not a review",
    "It was fine, I think",
]
LABELS = ["pos", "neg", "neg", "pos", "neg", "pos", "pos"]
HEADER, ROWS = ["text", "label"], [list(row) for row in zip(TEXTS, LABELS, strict=True)]
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]


def delimited(rows=None, separator=",", **options):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=separator, **{"lineterminator": "\n", **options}).writerows(
        rows or [HEADER, *ROWS]
    )
    return buffer.getvalue()


def workbook(*sheets):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
        for cell in (cell for row in sheet for cell in row if isinstance(cell.value, str)):
            cell.data_type = "s"
    book.save(buffer)
    return buffer.getvalue()


FORMS = {
    "clean.csv": delimited(),
    "semicolon.csv": delimited(separator=";"),
    "pipe.csv": delimited(separator="|"),
    "tabs.tsv": delimited(separator="\t"),
    "tabs.csv": delimited(separator="\t"),
    "table.txt": delimited(),
    "unquoted.tsv": "\n".join("\t".join(row) for row in [HEADER, *ROWS]),
    "all-quoted.csv": delimited(quoting=csv.QUOTE_ALL),
    "excel-hint.csv": "sep=;\n" + delimited(separator=";"),
    "crlf.csv": delimited(lineterminator="\r\n"),
    "cr.csv": delimited(lineterminator="\r"),
    "mark.csv": delimited().encode("utf-8-sig"),
    "utf16.csv": delimited(separator="\t").encode("utf-16"),
    "utf16-no-mark.csv": delimited().encode("utf-16-be"),
    "title.csv": delimited([["Reviews, spring"], ["Exported today"], [], HEADER, *ROWS]),
    "padded-title.csv": delimited([["Reviews", ""], ["", ""], HEADER, *ROWS]),
    "empty-rows.csv": delimited([[], HEADER, [], *ROWS[:3], ["", ""], *ROWS[3:], []]),
    "empty-columns.csv": delimited([["", *row, ""] for row in [HEADER, *ROWS]]),
    "spaces-and-case.csv": delimited(
        [[" Text ", "LABEL"], *([text, f" {label.title()} "] for text, label in ROWS)]
    ),
    "joined.csv": delimited([HEADER, *ROWS[:3], HEADER, *ROWS[3:]]),
    "packed.csv.gz": gzip.compress(delimited().encode()),
    "records.json": json.dumps(RECORDS, indent=1),
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS}),
    "columns.json": json.dumps({"text": TEXTS, "label": LABELS}),
    "pandas.json": pd.DataFrame(RECORDS).to_json(),
    "lines.jsonl": "\n\n".join(map(json.dumps, RECORDS)),
    "table.parquet": pd.DataFrame(RECORDS).to_parquet(),
    "book.xlsx": workbook([HEADER, *ROWS]),
    "title.xlsx": workbook([["Reviews"], [], HEADER, *ROWS]),
}


def write(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def read(path, text=None, label=None, **form):
    found = from_file(path, Format(**form), Wanted(text, label=label))
    texts = [one.segments[0] if len(one.segments) == 1 else one.segments for one in found.documents]
    return texts, found.labels and [labels.canonical(cell_text(cell)) for cell in found.labels]


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_clean_result(tmp_path, name):
    assert read(write(tmp_path, name, FORMS[name]), label="label") == (TEXTS, LABELS)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.txt", "\n".join(TEXTS)),
        ("one-column.csv", delimited([["Review"], *([text] for text in TEXTS)])),
        ("one-column-unquoted.csv", "\n".join(["review", *TEXTS])),
        ("one-column-title.csv", "\n".join(["Spring export", "", "review", *TEXTS])),
        ("no-header.csv", delimited([[text, index % 2] for index, text in enumerate(TEXTS)])),
        ("no-header-names.csv", delimited(ROWS)),
        ("own-names.csv", delimited([["id", "what they said"], *enumerate(TEXTS)])),
        ("strings.json", json.dumps(TEXTS)),
    ],
)
def test_the_text_column_is_found(tmp_path, name, content):
    assert read(write(tmp_path, name, content))[0] == TEXTS


def test_pairs_are_found_and_tabs_with_stray_quotes_are_read_literally(tmp_path):
    content = 'sentence1\tsentence2\tlabel\n"Hello, he said\tHe spoke.\t1.0\nShe left."\tShe stayed.\t\n'
    texts, cells = read(write(tmp_path, "a.tsv", content), label="label")
    assert (texts, cells) == ([('"Hello, he said', "He spoke."), ('She left."', "She stayed.")], ["1", ""])


def test_bracketed_trees(tmp_path):
    content = "(3 (2 It) (4 (2 's) (2 -LRB-) (3 fine)))\n(2 (2 So) (2 so))\n(0 (0 Awful) (2 .))\n"
    assert read(write(tmp_path, "a.txt", content), label="label") == (
        ["It 's ( fine", "So so", "Awful ."],
        ["positive", "", "negative"],
    )


@pytest.mark.parametrize(
    ("name", "content", "message", "remedy"),
    [
        ("a.csv", "left,right\none two three,four five six\n", "--text", {"text": "right", "header": True}),
        (
            "a.csv",
            "Wonderful\nnot my kind of soup at all\nfar too much salt in it\n",
            "--header",
            {"header": False},
        ),
        (
            "a.csv",
            "good soup here, bad bread there\nwarm room today, cold tea again\n",
            "--separator",
            {"separator": "lines"},
        ),
        ("a.csv", "text\nда да да\n".encode("cp1251"), "--encoding", {"encoding": "cp1251"}),
        ("a.xlsx", workbook([HEADER, *ROWS], [HEADER, *ROWS]), "--sheet", {"sheet": "Sheet1"}),
    ],
)
def test_an_ambiguous_file_names_the_flag_that_settles_it(tmp_path, name, content, message, remedy):
    with pytest.raises(InputError, match=message):
        read(write(tmp_path, name, content))
    assert read(tmp_path / name, **remedy)[0]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "has no rows"),
        ("a.csv", "text,label\n", "has no rows"),
        ("a.csv", "text,label\nfine,1\ngood, very good,1\nbad,0\n", "row 3: 3 cells"),
        ("a.csv", 'text,label\nfine,1\n"good, very,1\nbad,0\n', "line 3: a quote"),
        ("a.csv", "text,Text\na,b\n", "two columns"),
        ("a.jsonl", '{"text": "a"}\n{"text": \n', "line 2: not valid JSON"),
        ("a.json", '["\\ud83e"]', "surrogate"),
        ("a.parquet", b"PAR1 and no more", "damaged parquet"),
        ("a.xlsx", b"PK\x03\x04 and no more", "not a readable .xlsx"),
        ("a.csv", b"GIF89a\x00\x00" + b"abc" * 20, "not a text file"),
        ("a.csv", b"\x89PNG\x00\x00" + b"abc" * 20, "not UTF-8"),
        ("a.txt", "a" * 1_000_001, "more than 1,000,000 characters"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(write(tmp_path, name, content))


def test_a_file_beyond_the_size_limit_is_refused_packed_or_not(tmp_path):
    for name, content in (("a.csv", b"a\n" * 2**20), ("a.csv.gz", gzip.compress(b"a\n" * 2**20))):
        with pytest.raises(InputError, match="larger than 1 MB"):
            read_table(write(tmp_path, name, content), Format(), [], max_bytes=2**20)


cells = st.text('ab ,;|"\té\n', min_size=1, max_size=12).map(str.strip).filter(bool)


@given(
    st.lists(cells, min_size=1, max_size=6),
    st.sampled_from(",;|"),
    st.sampled_from(["utf-8", "utf-16", "utf-32"]),
)
def test_what_the_csv_module_writes_is_read_back(tmp_path_factory, texts, separator, encoding):
    content = delimited([HEADER, *([text, 1] for text in texts)], separator).encode(encoding)
    assert read(write(tmp_path_factory.mktemp("table"), "a.csv", content))[0] == texts
