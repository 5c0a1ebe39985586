"""The ways in which logs are saved, brought to one: a row for each conversation."""

from collections.abc import Mapping
from dataclasses import replace

from tokentilt.readers.columns import Wanted
from tokentilt.readers.messages import OTEL_INPUT, OTEL_OUTPUT, SYSTEM_KEYS, TOOL_KEYS, is_a_span
from tokentilt.readers.sheets import Sheet, from_columns


def with_a_row_for_each_log(sheet: Sheet, wanted: Wanted) -> Sheet:
    """Return a sheet of single messages, or of OpenTelemetry's spans, as one of conversations.

    Any other sheet is returned as it is.
    """
    if wanted.text or not wanted.seeks_conversation:
        return sheet
    if "role" in sheet.names and {"content", "parts"} & set(sheet.names):
        folded = from_columns(sheet.source, {"messages": [sheet.frame.to_dict("records")]})
        return replace(folded, origin=sheet.origin)
    spans = sheet.values("attributes") if "attributes" in sheet.names else []
    if not any(is_a_span({"attributes": one}) for one in spans):
        return sheet
    columns = {
        key: [one.get(key) if isinstance(one, Mapping) else None for one in spans]
        for key in (OTEL_INPUT, OTEL_OUTPUT, SYSTEM_KEYS[-1], TOOL_KEYS[-1])
    }
    return replace(sheet, frame=sheet.frame.drop(columns="attributes").assign(**columns))
