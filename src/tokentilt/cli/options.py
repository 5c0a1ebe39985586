"""The flags that several commands share, other than those of the model."""

from pathlib import Path
from typing import Annotated, Any

import typer

Out = Annotated[Path, typer.Option(metavar="DIR", help="Where the report, tables and attributions go.")]
TopK = Annotated[int, typer.Option(metavar="K", help="How many of each text's top tokens are counted.")]
JsBase = Annotated[str, typer.Option(metavar="2|e", help="The log base of the Jensen-Shannon distance.")]
ByWord = Annotated[
    str | None, typer.Option(metavar="sum|mean|max", help="Pool tokens into words, and write words.csv.")
]
Absolute = Annotated[bool, typer.Option("--absolute", help="Rank by absolute score.")]


def _column(help: str) -> Any:
    """Return a flag that names a column."""
    return typer.Option(metavar="COL", help=help)


TextColumn = Annotated[str | None, _column("The text column: a name, or a number from 1.")]
PairColumn = Annotated[str | None, _column("The column of a pair's second text.")]
LabelColumn = Annotated[str | None, _column("A label column, to check accuracy and to split by class.")]
IdColumn = Annotated[
    str | None, typer.Option("--id", metavar="COL", help="A column of your own ids, for every row and page.")
]
Table = Annotated[
    Path,
    typer.Argument(metavar="TABLE", help="CSV, TSV, JSON, JSON Lines, parquet, xlsx, lines or a folder."),
]
Model = Annotated[
    str,
    typer.Argument(metavar="MODEL", help="A Hugging Face id, a folder, file.py:function, or openai:NAME."),
]
Methods = Annotated[str | None, typer.Option(metavar="A,B", help="Names, or module:Class for your own.")]
Target = Annotated[str, typer.Option(metavar="predicted|gold|CLASS", help="The explained class.")]
Like = Annotated[
    Path | None,
    typer.Option(metavar="AUDIT_DIR", help="Use this audit's advised method, and its options for the model."),
]
Json = Annotated[bool, typer.Option("--json", help="Print the verdict alone, as JSON.")]


def fail_on(conditions: str) -> Any:
    """Return the flag --fail-on, with help that lists one command's conditions."""
    return typer.Option(
        metavar="CONDITION",
        help=f"Exit with 3 if this holds, and 4 if the evidence cannot tell: {conditions}.",
    )
