"""The keys that a study file may have, read from the schema of the whole study."""

from tokentilt.config.study import Study


def study_keys():
    """Return each key by its path, such as `explain.unit` or `datasets.NAME.table:holdout`."""
    schema = Study.model_json_schema()
    return set(_keys(schema, schema["$defs"], ""))


def _keys(part, definitions, path):
    if "$ref" in part:
        part = definitions[part["$ref"].rpartition("/")[2]]
    for alternative in [*part.get("anyOf", []), *part.get("oneOf", [])]:
        yield from _keys(alternative, definitions, path)
    for entry in [part.get("additionalProperties"), *part.get("patternProperties", {}).values()]:
        if isinstance(entry, dict):
            yield from _keys(entry, definitions, f"{path}NAME.")
    properties = part.get("properties", {})
    if kind := properties.get("kind", {}).get("const"):
        path = f"{path}{kind}:"
    for key, value in properties.items():
        yield f"{path}{key}"
        yield from _keys(value, definitions, f"{path}{key}.")
