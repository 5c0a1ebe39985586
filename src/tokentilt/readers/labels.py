"""Labels as people write them, matched to classes."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence, Sized

from tokentilt.core.errors import InputError
from tokentilt.readers.cells import is_number, normal

_MAX_CLASSES = 1000
_AFFIRMS = re.compile(r"(?i)true|yes|pos|positive")
_DENIES = re.compile(r"(?i)false|no|neg|negative|(no[\W_]|not|non|un|ir).+")


def canonical(label: str) -> str:
    """Return the spelling by which labels are compared: `1.0` is `1`, and ` Positive` is `positive`."""
    whole = re.fullmatch(r"\+?(-?\d{1,99})(?:[.,]0*)?", label.strip().replace("−", "-"))
    return str(int(whole[1])) if whole else normal(label)


def class_key(label: str) -> str:
    """Return the spelling by which classes are compared: `LABEL_1`, `true` and `1.0` all give `1`."""
    key = re.sub(r"^label(?=\d+$)", "", canonical(label))
    return {"false": "0", "true": "1"}.get(key, key)


def check_count(classes: Sized, where: str = "") -> None:
    """Check that there are at most 1,000 classes, since more suggest that the wrong column was read.

    `where` is put before the error message, to name the file.
    """
    if len(classes) > _MAX_CLASSES:
        raise InputError(f"{where}{len(classes)} classes, and the limit is 1,000. Check the label column.")


def unlabelled_values(
    labels: Iterable[str], given: Sequence[str] | None, classes: Sequence[str] | None
) -> set[str]:
    """Return the label values that mean "this text has no label", in their canonical spelling.

    These are the empty string and the values that the user has `given`. If `given` is None, they are the
    empty string, `-` and `-1`, except any that names one of the `classes`. `-1` is also a real class where
    the labels are just -1 and 1.
    """
    if given is not None:
        return {"", *map(canonical, given)}
    signs = {canonical(label) for label in set(labels)} - {""} == {"-1", "1"}
    return {"", "-", *([] if signs else ["-1"])} - {canonical(name) for name in classes or ()}


def find_classes(labels: Iterable[str], unlabelled: set[str], source: str) -> list[str]:
    """Return the class names that the labels imply: their distinct values, without the `unlabelled` ones.

    Numbers are sorted numerically. Names are sorted whatever their case, each in its most common spelling.
    `source` names the file in an error message.
    """
    spellings: dict[str, str] = {}
    for label, _ in Counter(labels).most_common():
        key = canonical(label)
        if key not in unlabelled:
            spellings.setdefault(key, key if is_number(key) else " ".join(label.split()))
    check_count(spellings, f"{source}: ")
    if all(map(is_number, spellings)):
        return sorted(spellings, key=lambda number: float(number.replace(",", ".")))
    return [spellings[key] for key in sorted(spellings)]


def first_number(
    labels: Iterable[str], classes: Sequence[str], unlabelled: set[str], where: str, are_places: bool = False
) -> int:
    """Return whether numeric labels count the classes from 0 or from 1. Raise an error if both would fit.

    With three classes, the labels 1, 2, 3 give 1, the labels 0, 1 give 0, and the labels 1, 2 are ambiguous.
    If the classes are themselves called 0, 1 and so on, ambiguous labels are read as those names, which gives
    0. The exception is `are_places`: the classes are a judge's unnamed outputs, where the label 1 may well
    mean "the first text wins". Labels in `unlabelled` are ignored, and `where` names their source in the
    error message.
    """
    is_numbered = _is_numbered(classes)
    if not is_numbered and any(map(is_number, classes)):
        return 0  # classes such as 1 to 5 stars are matched by name, so the result is not used
    found = {canonical(label) for label in set(labels)} - unlabelled
    if not is_numbered:
        found -= {canonical(name) for name in classes}
    from_zero = _numbers(0, classes)
    from_one = _numbers(1, classes)
    if from_one and from_one[-1] in found and "0" not in found:
        return 1
    fits_both = found and found <= set(from_zero) & set(from_one)
    if not fits_both or (is_numbered and not are_places):
        return 0
    numbers = sorted(found, key=int)
    lowest = int(numbers[0])
    raise InputError(
        f"{where}: the labels ({', '.join(numbers):.60}) can be read in two ways. Counted from 0, {lowest} "
        f"is the class {classes[lowest]!r}; counted from 1, it is {classes[lowest - 1]!r}. List the labels "
        f"in the order of the model's outputs, with --classes {_shortened(from_zero)} or --classes "
        f"{_shortened(from_one)} (`classes` in Python, or of a study's dataset). Where --classes gives the "
        "words of a prompt or a hypothesis, write those words as the labels."
    )


def _numbers(first: int, classes: Sized) -> list[str]:
    """Return a number for each class as a string, counting from `first`."""
    return [str(first + index) for index in range(len(classes))]


def _is_numbered(classes: Sequence[str]) -> bool:
    """Return whether the classes are called 0, 1 and so on, as those without names are."""
    return [canonical(name) for name in classes] == _numbers(0, classes)


def _shortened(numbers: list[str]) -> str:
    """Return the numbers as a flag's value, with dots in place of most of a long list."""
    return ",".join(numbers if len(numbers) <= 10 else [*numbers[:2], "...", numbers[-1]])


def match(
    labels: Sequence[str], classes: Sequence[str], unlabelled: set[str], places: Sequence[str], first: int = 0
) -> list[int | None]:
    """Return the index of each label's class, or None for a label that is in `unlabelled`.

    A label may be a class's name, or its number counted from `first`. Classes that are named by numbers of
    their own, such as 1 to 5 stars, are matched only by name. Any other label raises an error, which names
    its row by its entry in `places`.
    """
    check_count(classes)
    by_number = {number: index for index, number in enumerate(_numbers(first, classes))}
    by_name = {canonical(name): index for index, name in enumerate(classes)}
    lookup: dict[str, int | None] = {}
    if _is_numbered(classes):
        lookup |= by_number
        lookup |= {f"label{index}": index for index in range(len(classes))}
        lookup |= {"false": 0, "true": 1} if len(classes) == 2 else {}
    elif any(map(is_number, classes)):
        lookup |= by_name
    else:
        lookup |= by_number | _by_truth(classes) | by_name
    lookup |= dict.fromkeys(unlabelled)
    keys = {label: canonical(label) for label in set(labels)}
    for index, label in enumerate(labels):
        if keys[label] not in lookup:
            raise InputError(
                f"{places[index]}: the label {label.strip()[:60]!r} is none of the classes "
                f"({', '.join(classes)}). "
                "Correct it, or list your labels in the order of the model's outputs with --classes "
                "(`classes` in a study or in Python)."
            )
    return [lookup[keys[label]] for label in labels]


def _by_truth(classes: Sequence[str]) -> dict[str, int]:
    """Return `false` as the first of two classes and `true` as the second, unless their names deny it."""
    if len(classes) != 2:
        return {}
    first, second = (name.strip() for name in classes)
    are_reversed = _AFFIRMS.fullmatch(first) or _DENIES.fullmatch(second)
    return {} if are_reversed else {"false": 0, "true": 1}
