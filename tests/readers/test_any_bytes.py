"""Whatever a file holds, a reader gives its content or an InputError."""

import gzip
import io
import json
import zipfile
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_tables import FORMS, write

from tokentilt import InputError
from tokentilt.models.vectors import read_vectors
from tokentilt.readers.columns import Wanted
from tokentilt.readers.importing import describe_scores, read_attributions
from tokentilt.readers.tables import Format
from tokentilt.readers.texts import from_file

PIECES = [
    *',;\t|"\n\r\0 {}[]:()@-.\\1é',
    "text",
    "label",
    "review",
    "__label__",
    "(1 ",
    "sep=",
    "nan",
    "1e999",
]
pieces = st.lists(st.sampled_from(PIECES), max_size=30).map(lambda parts: "".join(parts).encode())
keys = st.sampled_from(["text", "label", "columns", "data", "0", ""])
documents = st.recursive(
    st.none() | st.integers() | keys,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=8,
).map(lambda value: ("a.json", json.dumps(value)))


@st.composite
def damaged(draw, files):
    """One of the files, with a stretch replaced."""
    name = draw(st.sampled_from(sorted(files)))
    data = files[name] if isinstance(files[name], bytes) else files[name].encode()
    start, patch = draw(st.integers(0, len(data))), draw(pieces | st.binary(max_size=8))
    return name, data[:start] + patch + data[start + draw(st.sampled_from([0, 3, len(patch), len(data)])) :]


@settings(max_examples=300)
@given(
    damaged(FORMS) | documents | st.tuples(st.sampled_from(["a.csv", "a.txt"]), pieces | st.binary()),
    st.sampled_from([Format()] * 4 + [Format(header=True), Format(header=False), Format(separator="space")]),
)
def test_a_table(tmp_path_factory, file, form):
    with suppress(InputError):
        texts = from_file(write(tmp_path_factory.getbasetemp(), *file), form, Wanted()).documents
        assert texts and all(type(part) is str for text in texts for part in text.segments)


SCORES = pd.DataFrame(
    {"method": "m", "instance": [0, 0, 1], "position": [0, 1, 0], "token": "a", "score": 0.5, "word": 0}
).assign(special=False, label="yes", predicted="YES")
SAVED = {"a.csv": SCORES.to_csv(), "a.json": SCORES.to_json(), "a.parquet": SCORES.to_parquet()}


@settings(max_examples=80)
@given(damaged(SAVED))
def test_imported_scores(tmp_path_factory, file):
    with suppress(InputError):
        rows = read_attributions([write(tmp_path_factory.getbasetemp(), *file)], Format())
        assert (rows["score"].dtype, rows["position"].dtype, rows["special"].dtype) == (float, int, bool)
        assert describe_scores(rows).isprintable()


def zipped(content):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(zipfile.ZipInfo("a.vec"), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


VECTORS = b"2 2\ntext 0.5 1\nlabel 2 -1\n"
PACKED = {"a.vec": VECTORS, "a.vec.gz": gzip.compress(VECTORS, mtime=0), "a.zip": zipped(VECTORS)}


@pytest.mark.filterwarnings("ignore:overflow")
@settings(max_examples=200)
@given(damaged(PACKED) | st.tuples(st.just("a.vec"), pieces))
def test_word_vectors(tmp_path_factory, file):
    with suppress(InputError):
        found = read_vectors(write(tmp_path_factory.getbasetemp(), *file), {"text", "label"})
        table = np.stack(list(found.values()))
        assert table.size and np.isfinite(table).all()


def test_an_entry_of_several_words_is_not_the_vector_of_its_first(tmp_path):
    path = write(tmp_path, "a.vec", "at 1 2\nat home 3 4\n")
    assert read_vectors(path, {"at"})["at"].tolist() == [1, 2]
