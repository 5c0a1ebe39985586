"""Labels as people write them, matched to classes."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence, Sized

from tokentilt.core.errors import InputError
from tokentilt.readers.cells import is_number, normal

_MAX_CLASSES = 1000


def canonical(label: str) -> str:
    """Return the spelling by which labels are compared: `1.0` is `1`, and ` Positive` is `positive`."""
    whole = re.fullmatch(r"\+?(-?\d{1,99})(?:[.,]0*)?", label.strip().replace("−", "-"))
    return str(int(whole[1])) if whole else normal(label)


def class_key(label: str) -> str:
    """Return a label's canonical spelling, in which `LABEL_1` and `true` are the class numbered 1."""
    key = re.sub(r"^label(?=\d+$)", "", canonical(label))
    return {"false": "0", "true": "1"}.get(key, key)


def check_count(classes: Sized, where: str = "") -> None:
    """Check that there are not so many classes that the column can hardly hold labels."""
    if len(classes) > _MAX_CLASSES:
        raise InputError(f"{where}{len(classes)} classes, and the limit is 1,000. Check the label column.")


def unlabelled_values(
    labels: Iterable[str], given: Sequence[str] | None, classes: Sequence[str] | None
) -> set[str]:
    """Return the labels that mean there is none: the `given` ones, or else `-` and `-1` if no class."""
    if given is not None:
        return {"", *map(canonical, given)}
    signs = {canonical(label) for label in set(labels)} - {""} == {"-1", "1"}
    return {"", "-", *([] if signs else ["-1"])} - {canonical(name) for name in classes or ()}


def find_classes(labels: Iterable[str], unlabelled: set[str], source: str) -> list[str]:
    """Return the distinct labels, sorted, with numbers in numeric order and names in lower case."""
    spellings: dict[str, str] = {}
    for label, _ in Counter(labels).most_common():
        key = canonical(label)
        if key not in unlabelled:
            spellings.setdefault(key, key if is_number(key) else " ".join(label.casefold().split()))
    check_count(spellings, f"{source}: ")
    if all(map(is_number, spellings)):
        return sorted(spellings, key=lambda number: float(number.replace(",", ".")))
    return [spellings[key] for key in sorted(spellings)]


def first_number(
    labels: Iterable[str], classes: Sequence[str], unlabelled: set[str], where: str, are_places: bool = False
) -> int:
    """Return the number that these labels give to the first class, 0 or 1. Refuse them if it could be either.

    Where the classes are called 0, 1 and so on, a label that is such a name settles it. That does not hold
    if they `are_places`: a judge's outputs that nobody named, for which 1 may well mean the first text.
    """
    is_numbered = _is_numbered(classes)
    if not is_numbered and any(map(is_number, classes)):
        return 0  # only their names match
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
    """Return each label's class: by name, or by its number, counted from `first`.

    Classes that are named by numbers of their own, such as 1 to 5 stars, are matched only by name.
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
        lookup |= by_number | by_name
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
