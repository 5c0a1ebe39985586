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
    """Return the checksums that a results folder has on record for one `part`, by relative file path.

    `part` is "attributions", "tables" or "report". The dict is empty if nothing is on record.
    """
    marker = folder / layout.MARKER
    return dict(read_record(marker).get("files", {}).get(part, {})) if marker.exists() else {}


def verify(folder: Path, part: str) -> tuple[list[str], list[str]]:
    """Compare the files of one `part` of a results folder, such as "tables", with their recorded checksums.

    Return the relative paths of the files that have changed, and the paths of the files that are missing.
    """
    changed = []
    gone = []
    for name, expected in checksums(folder, part).items():
        if not (folder / name).is_file():
            gone.append(name)
        elif file_digest(folder / name) != expected:
            changed.append(name)
    return changed, gone


def refuse_damaged(folder: Path, tables: Iterable[str]) -> None:
    """Raise an error if one of the named `tables`, or analysis.json, no longer has its recorded checksum.

    A missing file is no error here, since the code that reads the file reports that.
    """
    changed, _ = verify(folder, TABLES)
    checked_files = {layout.ANALYSIS, *(f"tables/{name}.csv" for name in tables)}
    damaged = [name for name in changed if name in checked_files]
    if damaged:
        raise DamagedFileError(
            f"{folder / damaged[0]} is damaged, or was edited. Run the study, audit or analysis again, which "
            "keeps a copy of the file and makes it anew."
        )


def set_aside(path: Path) -> Path:
    """Rename a file to NAME.damaged, or NAME.damaged-2 and so on if that exists, and return the new path."""
    free = path.with_name(f"{path.name}.damaged")
    number = 1
    while free.exists():
        number += 1
        free = path.with_name(f"{path.name}.damaged-{number}")
    return path.rename(free)


@contextmanager
def replacing(folder: Path, part: str) -> Iterator[Path]:
    """Yield an empty draft folder in which to write one `part` of the results, such as "tables".

    If the `with` block succeeds, the draft's files replace that part's old files in `folder`. If it fails,
    the old files stay. The draft folder is removed in either case.
    """
    draft = folder / layout.WORK / f"new-{part}"
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    try:
        yield draft
        _publish(draft, folder, part)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _publish(draft: Path, folder: Path, part: str) -> None:
    """Move the files of `draft` into the results `folder`, and record their checksums.

    They replace the files that were recorded for this `part` of the results, such as "tables".
    """
    old = checksums(folder, part)
    files = sorted(file for file in draft.rglob("*") if file.is_file())
    new = {file.relative_to(draft).as_posix(): file_digest(file) for file in files}
    _make_room(folder, old, new)
    # analysis.json and summary.json are moved last, since they mark their part as complete.
    for name in sorted(new, key=lambda name: name in (layout.ANALYSIS, layout.REPORT)):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(draft / name, folder / name)
    marker = read_record(folder / layout.MARKER)
    files_by_part = {**marker.get("files", {}), part: new}
    write_record(folder / layout.MARKER, {"study": marker["study"], "files": files_by_part})


def _make_room(folder: Path, old: dict[str, str], new: dict[str, str]) -> None:
    """Prepare `folder` for the `new` files: delete our obsolete files, and rescue files that are not ours.

    `old` and `new` map relative paths to checksums, for the files that we wrote last time and those that we
    are about to write. A file at such a path that matches neither checksum is renamed with a warning, so that
    it is not overwritten. An unchanged old file that is not in `new` is deleted, with any subfolder that this
    empties. A link that leads out of `folder` is left alone.
    """
    for name in sorted(old | new):
        path = folder / name
        if not path.is_file() or not path.resolve().is_relative_to(folder.resolve()):
            continue
        if file_digest(path) not in (old.get(name), new.get(name)):
            kept = set_aside(path).name
            warnings.warn(f"{path} is damaged, edited or not ours. It is kept as {kept}.", stacklevel=1)
        elif name not in new:
            path.unlink()
            # The slice spares `folder` itself, and its top-level folders such as tables/.
            for parent in Path(name).parents[:-2]:
                with suppress(OSError):  # it is not empty
                    (folder / parent).rmdir()


def of_version_1(folder: Path, is_study: bool) -> dict[str, dict[str, str]]:
    """Return {part: {relative path: checksum}} for the files that tokentilt wrote in an old results folder.

    Format version 1 kept no list of its files, so they are recognised here: tables by their names, figures by
    being embedded in report.html, and attribution files by our record in their metadata. A study's
    attribution files are not listed, since each belongs to a job of its own.
    """
    page = folder / "report.html"
    html = page.read_bytes() if page.is_file() else b""
    figures = [file for file in folder.glob("figures/*.png") if base64.b64encode(file.read_bytes()) in html]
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
    """Return whether a parquet file is readable, and has tokentilt's record in its metadata."""
    try:
        return parquet.find_record(file) is not None
    except DamagedFileError:
        return False
