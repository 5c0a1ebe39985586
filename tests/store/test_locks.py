"""A lock never outlives its run, also on a disk without flock."""

import errno
import multiprocessing
import os

import pytest

from tokentilt.store import ownership
from tokentilt.store.locks import locked

fcntl = pytest.importorskip("fcntl")


def die_while_holding(lock, host):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("socket.gethostname", lambda: host)
        with lock():
            os._exit(0)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK], ids=errno.errorcode.get)
def test_a_run_that_was_killed_on_another_host_blocks_nobody(tmp_path, monkeypatch, code):
    def no_flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", no_flock)
    for lock in (lambda: ownership.held(tmp_path), lambda: locked(tmp_path / "step", timeout=5)):
        for host in ("node1", "node2"):
            process = multiprocessing.get_context("fork").Process(target=die_while_holding, args=(lock, host))
            process.start()
            process.join()
            assert process.exitcode == 0
