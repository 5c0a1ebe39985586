"""The process from which local jobs are forked."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from running import FRESH

from tokentilt.methods import METHODS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks its jobs")

PROGRAM = """
import os, sys, time
from pathlib import Path
from tokentilt.study.jobs import forking

def job(arguments):
    print(os.getpid(), os.getppid(), os.environ["GREETING"], flush=True)
    if arguments == ["wait"]:
        time.sleep(600)
    if arguments == ["crash"]:
        os.abort()
    return int(arguments[0])

if sys.argv[1] == "serve":
    forking.preload = lambda libraries: None
    forking.serve(job, [], int(os.environ["OWNER"]))
sys.exit(forking.run_in_fork(Path("socket"), [sys.executable, __file__, "serve"]))
"""


def wait_until_gone(process):
    status = Path(f"/proc/{process}/status")
    deadline = time.monotonic() + 60
    while status.exists() and "zombie" not in status.read_text():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_forks_share_one_server_and_end_with_their_client_and_it_with_snakemake(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as owner:

        def start(argument, greeting="hello"):
            environment = FRESH | {"OWNER": str(owner.pid), "GREETING": greeting}
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            return subprocess.Popen(
                [sys.executable, "program.py", argument], cwd=tmp_path, env=environment, **pipes
            )

        with start("0") as first:
            _, server, _ = first.stdout.read().split()
        with start("3", "again") as second:
            assert second.stdout.read().split()[1:] == [server, "again"]
        with start("crash") as crashing:
            assert "crashed or was killed" in crashing.stderr.read()
        assert (first.returncode, second.returncode, crashing.returncode) == (0, 3, 1)
        with start("wait") as cancelled:
            fork = cancelled.stdout.readline().split()[0]
            os.kill(cancelled.pid, signal.SIGKILL)
        wait_until_gone(fork)
    wait_until_gone(server)


@pytest.mark.slow
def test_the_imports_before_a_fork_never_start_cuda():
    libraries = sorted({name for method in METHODS.values() for name in method().libraries()})
    program = f"""
import torch
from tokentilt.study.jobs.forking import preload

calls = []
torch.cuda.is_available = lambda: True
torch.cuda._lazy_init = lambda: calls.append("CUDA is started")
preload({libraries})
assert not calls, calls
"""
    subprocess.run([sys.executable, "-c", program], env=FRESH, check=True)
