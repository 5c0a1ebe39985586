"""The one way to show notes and progress."""

import pytest

from tokentilt.core.notes import Note
from tokentilt.core.progress import Progress


@pytest.mark.parametrize("in_a_terminal", [False, True])
def test_a_task_that_gets_more_steps_shows_its_new_total(monkeypatch, capsys, in_a_terminal):
    monkeypatch.setenv("TTY_COMPATIBLE", str(int(in_a_terminal)))
    monkeypatch.setenv("TERM", "xterm")
    with Progress(show_line=print) as progress:
        for total in (8, 96):
            progress("[red]lime", 0, total)
            progress("[red]lime", total, total)
    captured = capsys.readouterr()
    shown = captured.err if in_a_terminal else captured.out
    assert "[red]lime" in shown and " 8/8" in shown and " 96/96" in shown
    assert ("━" in shown) == in_a_terminal


def test_a_log_gets_a_line_each_time_that_the_time_has_doubled(monkeypatch):
    now, lines = [0], []
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    progress = Progress(show_line=lines.append)
    for now[0] in range(65):
        progress("resumed", 64 + now[0], 128)
    assert [line.split("  ")[-1] for line in lines] == [
        "79/128, about 49 s left",
        "94/128, about 34 s left",
        "124/128, about 4 s left",
        "128/128, in 64 s",
    ]


def test_the_time_left_follows_the_share_of_work_and_leaves_out_the_time_of_starting(monkeypatch):
    now, lines = [0], []
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    progress = Progress(show_line=lines.append)
    for now[0], done, share in [(0, 0, 0), (500, 1, 0.125), (1100, 9, 0.25)]:
        progress("Jobs", done, 10, share)
    assert lines == ["Jobs: 12%  1/10", "Jobs: 25%  9/10, about 60 min left"]


def test_no_time_left_is_told_from_the_first_seconds_of_a_long_task(monkeypatch):
    now, lines = [0], []
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    progress = Progress(show_line=lines.append)
    for now[0], done in [(0, 0), (10, 1), (20, 2), (200, 20)]:
        progress("Jobs", done, 1000)
    assert lines == ["Jobs: 0%  2/1000", "Jobs: 2%  20/1000, about 2.7 h left"]


def test_a_note_is_shown_once_and_kept():
    shown = []
    progress = Progress(show_note=shown.append)
    for count in (1, 2, 1):
        progress.note(Note("empty_rows", count=count))
    assert shown == progress.notes == [Note("empty_rows", count=1), Note("empty_rows", count=2)]
