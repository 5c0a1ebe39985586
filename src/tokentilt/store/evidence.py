"""What is measured on a model beside the scores. A row is one metric of one text, under one method."""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa

SCHEMA = pa.schema(
    {"dataset": pa.string(), "model": pa.string(), "seed": pa.int64(), "method": pa.string()}
    | {"instance": pa.int64(), "metric": pa.string(), "value": pa.float64(), "chance": pa.float64()}
    | {"position": pa.int64()}
)

# The fall in output with the top tokens alone, and without them; for top-k, and over all cut-offs.
DELETED = ("sufficiency", "comprehensiveness", "aopc_sufficiency", "aopc_comprehensiveness")
MASKED = tuple(f"masked_{metric}" for metric in DELETED)
# How far the logit slips when the first few tokens stay, and a random half of the others is hidden.
DELETED_SLIP, MASKED_SLIP = "slip", "masked_slip"
# The rank correlation of a text's scores with those for another class, and with those of random weights.
OTHER_CLASS, RANDOM_WEIGHTS = "other_class", "random_weights"
# The Shapley value of the token at `position`. It belongs to no method.
REFERENCE = "reference"


def table(records: Iterable[dict[str, Any]]) -> pa.Table:
    return pa.Table.from_pylist(list(records), SCHEMA)
