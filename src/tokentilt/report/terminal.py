"""Highlights in a terminal. The strongest tokens are also listed, so that they read without colour."""

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from tokentilt.core.escaping import inert
from tokentilt.core.units import LARGE
from tokentilt.report.shown import Explanation, Piece, ShownText
from tokentilt.report.templating import counted, number, shorten

_FOR, _AGAINST, _UNSIGNED = (240, 150, 20), (70, 165, 230), (190, 125, 220)
_FAINTEST = 0.05  # a weaker token keeps the terminal's own colours
_LISTED = 3
_EXCERPT, _WHOLE = 200, 5000  # characters that are shown of one unit, and of a whole text


def coloured(texts: list[ShownText], total: int, scale: str) -> str:
    """With colour codes only where standard output is a terminal that wants them."""
    console = Console(force_jupyter=False, highlight=False)
    with console.capture() as captured:
        for text in texts:
            console.print(Text(inert(_heading(text)), style="bold"))
            if text.caveat:
                console.print(Text(f"  {text.caveat}"))
            if text.fixed_text:
                console.print(Text(inert(f"  Fixed text: {text.fixed_text}")))
            for explanation in text.explanations:
                console.print(Text(inert(f"  {_name(explanation, text)}")))
                for line in _lines(explanation):
                    console.print(Padding(line, (0, 0, 0, 4), expand=False))
                if explanation.removal:
                    console.print(Padding(Text(inert(str(explanation.removal))), (0, 0, 0, 4), expand=False))
            console.print()
        if total > len(texts):
            rest = counted(total - len(texts), "more text")
            console.print(f"Not shown: {rest}. Save a page (--out page.html, or .save) to see all.")
        console.print(_legend([one for text in texts for one in text.explanations], scale))
    return "\n".join(line.rstrip() for line in captured.get().splitlines())


def _heading(text: ShownText) -> str:
    parts = []
    if text.predicted:
        parts.append(f"{text.verb} {text.predicted}{text.output}")
    if text.runner_up:
        parts.append(f"runner-up {text.runner_up}{text.runner_up_output}")
    if text.label:
        parts.append(f"label {text.label}" + (" (the prediction is wrong)" if text.wrong else ""))
    if text.cut:
        parts.append(text.cut_note)
    return f"{text.title}: {', '.join(parts)}" if parts else text.title


def _name(explanation: Explanation, text: ShownText) -> str:
    name = explanation.method if explanation.signed else f"{explanation.method} (unsigned)"
    return f"{name}, explaining {aim}" if (aim := explanation.aim(text.predicted)) else name


def _style(colour: tuple[int, int, int], strength: float = 1) -> str:
    red, green, blue = (round(255 + (channel - 255) * strength) for channel in colour)
    return f"#000000 on rgb({red},{green},{blue})" if strength >= _FAINTEST else ""


def _lines(explanation: Explanation) -> list[Text]:
    """A long text opens on its strongest units, and so does one whose units are too long to list."""
    signed = explanation.signed
    if not (explanation.is_long or explanation.unit in LARGE):
        return [_highlighted(explanation.pieces, explanation), _strongest(explanation)]
    lines = [
        Text(f"{number(one.score, signed=signed)} {inert(one.name)}: ")
        + _highlighted(
            [piece._replace(text=shorten(piece.text, _EXCERPT)) for piece in one.pieces], explanation
        )
        for one in explanation.strongest
    ] or [_strongest(explanation)]
    if explanation.characters > _WHOLE:
        return [*lines, Text("Save a page (--out page.html, or .save) to see the whole text.", style="dim")]
    return [*lines, Text("The whole text: ").append(_highlighted(explanation.pieces, explanation))]


def _highlighted(pieces: list[Piece], explanation: Explanation) -> Text:
    """Return some of an explanation's pieces, each on the colour of its score."""
    line = Text()
    for piece in pieces:
        colour = (_FOR if piece.score > 0 else _AGAINST) if explanation.signed else _UNSIGNED
        line.append(piece.space if line else "")
        if piece.unread:
            line.append(f"[unread: {inert(shorten(piece.text, _EXCERPT))}]", "dim italic")
        elif piece.is_focus:
            line.append(f"[{inert(piece.text)}]", "bold")
        else:
            line.append(inert(piece.text), _style(colour, piece.strength * explanation.intensity))
    return line


def _strongest(explanation: Explanation) -> Text:
    ranked = sorted(
        (piece for piece in explanation.pieces if piece.strength >= 0.01), key=lambda p: -p.strength
    )
    groups = {"strongest": ranked}
    if explanation.signed:
        groups = {"for": [p for p in ranked if p.score > 0], "against": [p for p in ranked if p.score < 0]}
    lists = [
        f"{name}: "
        + ", ".join(f"“{inert(p.text)}” {number(p.score, signed=explanation.signed)}" for p in own[:_LISTED])
        for name, own in groups.items()
        if own
    ]
    return Text("; ".join(lists) or f"no {explanation.unit} has a score other than 0", style="dim")


def _legend(explanations: list[Explanation], scale: str) -> Text:
    legend, signed = Text(), {one.signed for one in explanations}
    if True in signed and explanations[0].foil:
        legend.append("Orange", _style(_FOR)).append(" supports the first class that a line names, and ")
        legend.append("blue", _style(_AGAINST)).append(" the second. ")
    elif True in signed:
        legend.append("Orange", _style(_FOR)).append(
            f" supports the explained {explanations[0].explained}, and "
        )
        legend.append("blue", _style(_AGAINST)).append(" counts against it. ")
    if False in signed:
        legend.append("Purple", _style(_UNSIGNED))
        legend.append(f" is unsigned: it shows how much a {explanations[0].unit} matters, not which way. ")
    if any(one.has_focus for one in explanations):
        legend.append(f"The words in [brackets] are the {explanations[0].explained}, and stay in place. ")
    if explanations and explanations[0].task == "lead":
        legend.append("The rival passage comes last, after a bar. ")
    return legend.append(f"A stronger colour is a larger score, {scale}.")
