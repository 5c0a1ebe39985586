"""A folder of documents, each of which is one text."""

from pathlib import Path

from tokentilt.core.errors import InputError
from tokentilt.core.notes import Note
from tokentilt.readers.decoding import read_text
from tokentilt.readers.sheets import Sheet, from_columns

_DOCUMENTS = (".txt", ".text", ".md", ".markdown", ".rst")
_TABLES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet", ".xlsx", ".arrow")


def read_folder(folder: Path, encoding: str | None) -> Sheet:
    """Return the text files in a folder and below it, in the order of their paths, which become their ids."""
    files = [
        path
        for path in sorted(folder.rglob("*"))
        if path.is_file() and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]
    documents = [path for path in files if path.suffix.lower() in _DOCUMENTS]
    others = [path for path in files if path.suffix.lower() not in _DOCUMENTS]
    if tables := [path for path in others if path.suffix.lower() in _TABLES]:
        raise InputError(
            f"{folder} is a folder that holds a table, {tables[0]}. Name that file, or a folder of documents."
        )
    if not documents:
        raise InputError(f"{folder} is a folder with no .txt or .md file. Save each text as one.")
    sheet = from_columns(folder, {"text": [read_text(path, encoding) for path in documents]})
    sheet.ids = [path.relative_to(folder).as_posix() for path in documents]
    if others:
        sheet.notes.append(Note("other_files", count=len(others), first=others[0].name))
    return sheet
