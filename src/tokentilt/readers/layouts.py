"""Records and mappings as a sheet, whether they were passed in Python or read from JSON."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from pandas.api.types import is_list_like

from tokentilt.core.errors import InputError
from tokentilt.readers.cells import as_id, normal
from tokentilt.readers.messages import OTEL_OUTPUT, are_messages, is_a_span
from tokentilt.readers.sheets import Sheet, check_density, from_columns

_SPLITS = ("train", "test", "validation", "dev")
RECORD_KEYS = ("query", "passage", "context", "prompt", "answer", "response")  # which are no ids of texts


def from_records(source: object, items: Sequence[Any], known: Collection[str], missing: Any = None) -> Sheet:
    """Return a sheet with a row for each item, and a column for each key that any item has.

    An item that is not a mapping is read as {"text": item}. Where an item lacks a key, its cell is `missing`.
    `source` names the input in messages, and a `known` column name may not occur twice.
    """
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
    """Return a record with each key as it was first spelled, so that `Text` and `text` are one column.

    `spellings` maps each normalised key to its first spelling in any record, and is updated here. If one
    record has both spellings, they stay apart.
    """
    respelled = {}
    for key, value in record.items():
        name = spellings.setdefault(normal(key), str(key).strip())
        respelled[str(key) if name != key and name in record else name] = value
    return respelled


def from_mapping(source: object, mapping: Mapping[Any, Any], known: Collection[str]) -> Sheet:
    """Return a mapping as a sheet, after working out which layout it has.

    It may be a single record, as {"text": "..."} is; pandas' "split" layout; a wrapper around a list of
    records, such as {"data": [{...}]}; a mapping of mappings; columns, as in {"text": [...]}; or ids with
    their texts. `known` are the usual column names, which tell a single record from ids with texts. `source`
    names the input in messages.
    """
    lists = {key: list(value) for key, value in mapping.items() if _is_sequence(value) and len(value)}
    tables = [items for items in lists.values() if isinstance(items[0], Mapping)]
    is_record = any(normal(key) in (*known, *RECORD_KEYS) for key in mapping if key not in lists)
    if isinstance(mapping.get("text"), str) or is_one_log(mapping):
        return from_records(source, [mapping], known)
    if mapping and all(map(are_messages, mapping.values())):
        return _with_ids(from_records(source, list(mapping.values()), known), mapping)
    if "columns" in lists and all(map(_is_sequence, lists.get("data", [None]))):  # orient="split"
        records = [dict(zip(map(str, lists["columns"]), row, strict=False)) for row in lists["data"]]
        return from_records(source, records, known)
    if len(tables) == 1 and not _is_one_example(mapping, lists):
        return from_records(source, _squad_questions(tables[0]) or tables[0], known)
    if mapping and all(isinstance(value, Mapping) for value in mapping.values()):
        return _from_mappings(source, mapping, known)
    if is_record:
        return from_records(source, [mapping], known)
    if lists:
        return _from_lists(source, lists, known)
    return _with_ids(from_records(source, list(mapping.values()), known), mapping)


def is_one_log(mapping: Mapping[Any, Any]) -> bool:
    """Return whether a mapping is the record of one conversation, and not several under their ids."""
    logs = [key for key, value in mapping.items() if are_messages(value) and key != OTEL_OUTPUT]
    return len(logs) == 1 or is_a_span(mapping)


def _is_sequence(value: Any) -> bool:
    """Return whether a value is a list, an array or the like, and no string or mapping."""
    return is_list_like(value) and hasattr(value, "__len__") and not isinstance(value, Mapping)


def _is_one_example(mapping: Mapping[Any, Any], lists: Collection[Any]) -> bool:
    """Return whether a mapping that holds a list of dicts is one example, with the dicts as its passages.

    It is if it has a list under `text`, or a key `question` or `query`. Otherwise it is a wrapper around a
    list of records, as {"data": [...]} is. `lists` are the keys whose values are lists.
    """
    return "text" in lists or any(normal(key) in ("question", "query") for key in mapping)


def _with_ids(sheet: Sheet, keys: Collection[Any]) -> Sheet:
    """Give a sheet's rows these keys as their ids, and return the sheet."""
    sheet.ids = [as_id(key) for key in keys]
    return sheet


def _from_lists(source: object, lists: dict[Any, list[Any]], known: Collection[str]) -> Sheet:
    """Return a sheet with each list as a column. Refuse splits, such as `train` and `test`."""
    if len(lists) > 1 and any(normal(key) in _SPLITS for key in lists):
        raise InputError(f"{source} holds the splits {', '.join(map(str, lists)):.60}. Give one of them.")
    if len(set(map(len, lists.values()))) > 1:
        raise InputError(
            f"{source} holds several lists of different lengths. Give the one with the texts on its own."
        )
    return from_columns(source, lists, known)


def _from_mappings(source: object, mapping: Mapping[Any, Mapping[Any, Any]], known: Collection[str]) -> Sheet:
    """Return a mapping of mappings as a sheet. It is {id: {column: value}} or {column: {id: value}}.

    pandas writes both. The second is assumed if only the outer keys include a `known` column name, or if all
    the inner keys are numbers.
    """
    inner = list(mapping.values())
    keys = dict.fromkeys(key for one in inner for key in one)
    check_density(source, inner, len(keys))
    names_columns = any(normal(key) in known for key in mapping) and not any(normal(k) in known for k in keys)
    if not names_columns and not all(str(key).isdigit() for key in keys):
        return _with_ids(from_records(source, inner, known), mapping)
    records = [{name: column.get(key) for name, column in mapping.items()} for key in keys]
    return _with_ids(from_records(source, records, known), keys)


def _squad_questions(articles: list[Any]) -> list[dict[str, Any]]:
    """Return a record for each question in SQuAD's nested articles, with its paragraph as `context`.

    The list is empty if `articles` has another layout.
    """
    try:
        return [
            {**question, "context": paragraph["context"]}
            for article in articles
            for paragraph in article["paragraphs"]
            for question in paragraph["qas"]
        ]
    except (KeyError, TypeError):
        return []
