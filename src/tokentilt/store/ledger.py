"""Which tables, figures and pages in a results folder we wrote, and with what checksums.

So a damaged one is never believed, one that a new result lacks is removed, and a user's file is never lost.
"""

import base64
import shutil
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tokentilt.store import layout, parquet
from tokentilt.store.files import DamagedFileError, file_digest, read_record, write_record

# The parts of a results folder. Each is replaced as a whole.
ATTRIBUTIONS = "attributions"
TABLES = "tables"
REPORT = "report"

_TABLES_OF_VERSION_1 = (
    "agreement agreement_means analysis bias causes checks cues distributions examples faithfulness models "
    "scorecard words kamp_table1 kamp_table2 neely_table1 neely_table2 neely_attention_flow"
)


def checksums(folder: Path, part: str) -> dict[str, str]:
    """Return the recorded checksums of a part's files, by their names under the folder."""
    marker = folder / layout.MARKER
    return dict(read_record(marker).get("files", {}).get(part, {})) if marker.exists() else {}


def verify(folder: Path, part: str) -> tuple[list[str], list[str]]:
    """Return the part's files that have changed since we wrote them, and those that are gone."""
    changed = []
    gone = []
    for name, expected in checksums(folder, part).items():
        if not (folder / name).is_file():
            gone.append(name)
        elif file_digest(folder / name) != expected:
            changed.append(name)
    return changed, gone


def refuse_damaged(folder: Path, tables: Iterable[str]) -> None:
    """Check that these tables are as we wrote them. A missing one is for its reader to name."""
    changed, _ = verify(folder, TABLES)
    believed = {layout.ANALYSIS, *(f"tables/{name}.csv" for name in tables)}
    damaged = [name for name in changed if name in believed]
    if damaged:
        raise DamagedFileError(
            f"{folder / damaged[0]} is damaged, or was edited. Run the study, audit or analysis again, which "
            "keeps a copy of the file and makes it anew."
        )


def set_aside(path: Path) -> Path:
    """Rename a file that is in the way to a name that is free, and return its new path."""
    free = path.with_name(f"{path.name}.damaged")
    number = 1
    while free.exists():
        number += 1
        free = path.with_name(f"{path.name}.damaged-{number}")
    return path.rename(free)


@contextmanager
def replacing(folder: Path, part: str) -> Iterator[Path]:
    """Yield an empty folder. Once the block has filled it, its files take the place of the part's."""
    draft = folder / layout.WORK / f"new-{part}"
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    try:
        yield draft
        _publish(draft, folder, part)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _publish(draft: Path, folder: Path, part: str) -> None:
    """Move a draft's files into the folder in place of the part's, and record their checksums."""
    old = checksums(folder, part)
    files = sorted(file for file in draft.rglob("*") if file.is_file())
    new = {file.relative_to(draft).as_posix(): file_digest(file) for file in files}
    _make_room(folder, old, new)
    for name in sorted(new, key=lambda name: name in (layout.ANALYSIS, layout.REPORT)):  # records come last
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(draft / name, folder / name)
    marker = read_record(folder / layout.MARKER)
    files_by_part = {**marker.get("files", {}), part: new}
    write_record(folder / layout.MARKER, {"study": marker["study"], "files": files_by_part})


def _make_room(folder: Path, old: dict[str, str], new: dict[str, str]) -> None:
    """Remove our `old` files that have no `new` one, and set aside any that has neither checksum."""
    for name in sorted(old | new):
        path = folder / name
        if not path.is_file() or not path.resolve().is_relative_to(folder.resolve()):
            continue
        if file_digest(path) not in (old.get(name), new.get(name)):
            kept = set_aside(path).name
            warnings.warn(f"{path} is damaged, edited or not ours. It is kept as {kept}.", stacklevel=1)
        elif name not in new:
            path.unlink()
            for parent in Path(name).parents[:-2]:
                with suppress(OSError):  # it is not empty
                    (folder / parent).rmdir()


def of_version_1(folder: Path, is_study: bool) -> dict[str, dict[str, str]]:
    """Return the checksums of our files in a folder of format version 1, by part.

    That version kept no list. Its tables have known names, and its figures are also inside its page.
    """
    page = folder / "report.html"
    inside = page.read_bytes() if page.is_file() else b""
    figures = [file for file in folder.glob("figures/*.png") if base64.b64encode(file.read_bytes()) in inside]
    if is_study:
        scores = []
        report = [page, folder / layout.REPORT, *figures]
    else:
        scores = [file for file in folder.glob("attributions/**/*.parquet") if _is_stamped(file)]
        report = [page, *figures]
    tables = [file for file in folder.glob("tables/*") if file.stem in _TABLES_OF_VERSION_1.split()]
    parts = {ATTRIBUTIONS: scores, TABLES: tables, REPORT: report}
    return {
        part: {file.relative_to(folder).as_posix(): file_digest(file) for file in files if file.is_file()}
        for part, files in parts.items()
    }


def _is_stamped(file: Path) -> bool:
    """Return whether a parquet file is sound and has our record."""
    try:
        return parquet.find_record(file) is not None
    except DamagedFileError:
        return False
