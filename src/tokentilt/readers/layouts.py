"""Records and mappings as a sheet, whether they were passed in Python or read from JSON."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from pandas.api.types import is_list_like

from tokentilt.core.errors import InputError
from tokentilt.readers.cells import as_id, normal
from tokentilt.readers.sheets import Sheet, check_density, from_columns

_SPLITS = ("train", "test", "validation", "dev")
_RECORD_KEYS = ("query", "passage", "context", "prompt", "answer", "response")  # which are no ids of texts


def from_records(source: object, items: Sequence[Any], known: Collection[str], missing: Any = None) -> Sheet:
    """Return a row for each item. One that is no mapping is a text. A key that a row lacks gets `missing`."""
    spellings: dict[str, str] = {}
    records = []
    for item in items:
        record = item if isinstance(item, Mapping) else {"text": item}
        records.append(_respelled(record, spellings))
    names = dict.fromkeys(key for record in records for key in record)
    check_density(source, records, len(names))
    columns = {name: [record.get(name, missing) for record in records] for name in names}
    return from_columns(source, columns, known)


def _respelled(record: Mapping[Any, Any], spellings: dict[str, str]) -> dict[str, Any]:
    """Return a record with each key as it was first spelled, so that `Text` and `text` are one column."""
    respelled = {}
    for key, value in record.items():
        name = spellings.setdefault(normal(key), str(key).strip())
        respelled[str(key) if name != key and name in record else name] = value
    return respelled


def from_mapping(source: object, mapping: Mapping[Any, Any], known: Collection[str]) -> Sheet:
    """Return the table in a mapping: of columns, of ids to texts or records, or around a list of records.

    A mapping that has a single value under a `known` name is one record.
    """
    lists = {key: list(value) for key, value in mapping.items() if _is_sequence(value) and len(value)}
    tables = [items for items in lists.values() if isinstance(items[0], Mapping)]
    is_record = any(normal(key) in (*known, *_RECORD_KEYS) for key in mapping if key not in lists)
    if isinstance(mapping.get("text"), str):
        return from_records(source, [mapping], known)
    if "columns" in lists and all(map(_is_sequence, lists.get("data", [None]))):  # orient="split"
        records = [dict(zip(map(str, lists["columns"]), row, strict=False)) for row in lists["data"]]
        return from_records(source, records, known)
    if len(tables) == 1 and not _is_a_case(mapping, lists):
        return from_records(source, _squad_questions(tables[0]) or tables[0], known)
    if mapping and all(isinstance(value, Mapping) for value in mapping.values()):
        return _from_mappings(source, mapping, known)
    if is_record:
        return from_records(source, [mapping], known)
    if lists:
        return _from_lists(source, lists, known)
    return _with_ids(from_records(source, list(mapping.values()), known), mapping)


def _is_sequence(value: Any) -> bool:
    """Return whether a value is a list, an array or the like, and no string or mapping."""
    return is_list_like(value) and hasattr(value, "__len__") and not isinstance(value, Mapping)


def _is_a_case(mapping: Mapping[Any, Any], lists: Collection[Any]) -> bool:
    """Return whether a list of objects is a text's passages, and not the records that a service wrapped."""
    return "text" in lists or any(normal(key) in ("question", "query") for key in mapping)


def _with_ids(sheet: Sheet, keys: Collection[Any]) -> Sheet:
    """Give a sheet's rows these keys as their ids, and return the sheet."""
    sheet.ids = [as_id(key) for key in keys]
    return sheet


def _from_lists(source: object, lists: dict[Any, list[Any]], known: Collection[str]) -> Sheet:
    """Return each list as a column. Lists under names such as `train` and `test` are no columns."""
    if len(lists) > 1 and any(normal(key) in _SPLITS for key in lists):
        raise InputError(f"{source} holds the splits {', '.join(map(str, lists)):.60}. Give one of them.")
    if len(set(map(len, lists.values()))) > 1:
        raise InputError(
            f"{source} holds several lists of different lengths. Give the one with the texts on its own."
        )
    return from_columns(source, lists, known)


def _from_mappings(source: object, mapping: Mapping[Any, Mapping[Any, Any]], known: Collection[str]) -> Sheet:
    """Return a mapping of ids to records, or of columns to their cells by id, as pandas writes both."""
    inner = list(mapping.values())
    keys = dict.fromkeys(key for one in inner for key in one)
    check_density(source, inner, len(keys))
    names_columns = any(normal(key) in known for key in mapping) and not any(normal(k) in known for k in keys)
    if not names_columns and not all(str(key).isdigit() for key in keys):
        return _with_ids(from_records(source, inner, known), mapping)
    records = [{name: column.get(key) for name, column in mapping.items()} for key in keys]
    return _with_ids(from_records(source, records, known), keys)


def _squad_questions(articles: list[Any]) -> list[dict[str, Any]]:
    """Return each question of SQuAD's layout with its paragraph as `context`, or else nothing."""
    try:
        return [
            {**question, "context": paragraph["context"]}
            for article in articles
            for paragraph in article["paragraphs"]
            for question in paragraph["qas"]
        ]
    except (KeyError, TypeError):
        return []
