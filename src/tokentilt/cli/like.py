"""--like: taking over what an audit advised."""

from pathlib import Path
from typing import Any

from tokentilt.core.errors import InputError
from tokentilt.core.progress import say


def advised_methods(like: Path, methods: str | None, target: str, flags: dict[str, Any]) -> Any:
    """Named `methods` stand beside the advised one. `flags` get the audit's unit and windows."""
    from tokentilt.analysis.recommending import cutting, recommended
    from tokentilt.methods import resolve
    from tokentilt.report.summary import summaries
    from tokentilt.store.results import read_tables

    audit = read_tables(like)
    advised = recommended(audit)
    if advised is None:
        reasons = [" ".join(summary.use) for summary in summaries(audit)]
        reason = reasons[0] if len(reasons) == 1 else f"It covers {len(reasons)} datasets or models."
        raise InputError(f"{like} advises no one method. {reason} Name one with --methods.")
    provisionally = " provisionally" * bool(audit.scorecard["provisional"].any())
    audited = cutting(audit)
    if flags["unit"] not in (None, unit := audited.get("unit", "token")):
        say(f"{like} judged the methods by {unit}, so its advice may not hold by {flags['unit']}.")
        audited = {}
    flags |= {key: value for key, value in audited.items() if not flags[key]}
    how = "".join(f" --{key} {flags[key]}" for key in audited)
    say(f"Using {', '.join(advised)}{how and ' with' + how}, as {like}{provisionally} advises.")
    named = resolve(methods, target) if methods else {}
    return {**advised, **{name: method for name, method in named.items() if name not in advised}}
