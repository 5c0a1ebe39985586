"""The one way to show notes and progress."""

import pytest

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
    assert "[red]lime: [" in shown and " 8/8" in shown and " 96/96" in shown


def test_a_log_gets_a_line_each_time_that_the_time_has_doubled(monkeypatch):
    now, lines = [0], []
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    progress = Progress(show_line=lines.append)
    for now[0] in range(101):
        progress("resumed", 100 + now[0], 200)
    assert [line.split("  ")[-1] for line in lines] == [
        "115/200, about 85 s left",
        "130/200, about 70 s left",
        "160/200, about 40 s left",
        "200/200, in 2 min",
    ]


def test_a_note_is_shown_once_and_kept():
    shown = []
    progress = Progress(show_note=shown.append)
    for note in ("a", "b", "a"):
        progress.note(note)
    assert shown == progress.notes == ["a", "b"]
