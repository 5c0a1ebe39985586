"""Write the JSON schema of a study file, for editors: python scripts/study_schema.py

pydantic describes the settings as they are after validation. This adds the short forms that a file may use.
"""

import json
from pathlib import Path
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from tokentilt.config.study import Study
from tokentilt.methods import METHODS
from tokentilt.study.launch import SCHEMA

FILE = Path(__file__).parents[1] / SCHEMA
Schema = dict[str, Any]
_NOTHING = {"type": "null"}  # a key with nothing after it


class _ForFiles(GenerateJsonSchema):
    """Describes what a study file may hold."""

    def tagged_union_schema(self, schema: Any) -> Schema:
        """Return a choice among kinds. An entry may fit several, as `kind` can be left out."""
        return {"anyOf": [self.generate_inner(choice) for choice in schema["choices"].values()]}

    def str_schema(self, schema: Any) -> Schema:
        """Return a string, for which YAML's numbers do too, as for the class `1`."""
        return super().str_schema(schema) | {"type": ["string", "number"]}

    def path_schema(self, schema: Any) -> Schema:
        """Return a path."""
        return {"type": "string"}

    def field_title_should_be_set(self, schema: Any) -> bool:
        """Return False, since a key's title would only repeat it."""
        return False


def _also(described: Schema, *other_forms: Schema) -> None:
    """Let a schema accept other forms too, in place."""
    notes: Schema = {key: described.pop(key) for key in ("description", "default") if key in described}
    own = dict(described)
    described.clear()
    described.update(notes, anyOf=[own, *other_forms])


def _methods() -> Schema:
    """Return the schema of `methods`: names, or options by name. Any other name is a plug-in or an alias."""
    built_in = {}
    for name, method in METHODS.items():
        options = method.model_json_schema(schema_generator=_ForFiles)
        keys = {key: _without_references(value) for key, value in options["properties"].items()}
        # With `method`, the name is the user's own, and the options are another method's.
        own = {"type": "object", "properties": keys, "additionalProperties": False}
        built_in[name] = {
            "description": options["description"].partition("\n")[0],
            "anyOf": [own, {"type": "object", "required": ["method"]}, _NOTHING],
        }
    name_of_method = {"type": "string", "examples": list(METHODS)}
    by_name = {"type": "object", "properties": built_in}
    return {"anyOf": [by_name, {"type": "array", "items": name_of_method}, name_of_method, _NOTHING]}


def _without_references(described: Schema) -> Schema:
    """Return an option's schema; for one that holds another method, only its description."""
    return {"description": described.get("description", "")} if "$ref" in json.dumps(described) else described


def text() -> str:
    """Return the schema as JSON."""
    schema = Study.model_json_schema(schema_generator=_ForFiles)
    sections = schema["$defs"]
    number = {"type": "integer", "minimum": 0}
    _also(sections["Analysis"]["properties"]["top_k"], number)
    _also(sections["Analysis"]["properties"]["js_base"], {"const": 2})
    _also(sections["Training"]["properties"]["keep_steps"], number)
    _also(sections["Transformer"]["properties"]["train"], {"type": "boolean"})
    _also(sections["Reference"], {"type": "string", "pattern": r"\.py:\w+$"})
    schema["properties"]["methods"] |= _methods()
    return json.dumps({"$schema": _ForFiles.schema_dialect, **schema}, indent=1, ensure_ascii=False) + "\n"


if __name__ == "__main__":
    FILE.parent.mkdir(exist_ok=True)
    FILE.write_text(text(), encoding="utf-8")
