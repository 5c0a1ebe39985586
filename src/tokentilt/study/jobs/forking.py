"""Starting local jobs as forks of a process that has imported torch, which takes longer than many jobs do.

A job's own process only asks that server, and waits. The first one to ask starts it, so it runs in the
jobs' environment, such as conda's. It ends with Snakemake. It must never touch CUDA, which no fork survives.
"""

import gc
import json
import os
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib import import_module
from pathlib import Path

_LIBRARIES = (
    "pyarrow.dataset",
    "torch._dynamo",  # which an optimiser imports on its first use
    "transformers.models.auto.modeling_auto",
    "transformers.models.auto.tokenization_auto",
    "transformers.models.bert.modeling_bert",  # for all that architectures share
    "tokentilt.backends.network.classifier",
    "tokentilt.backends.network.loading",
    "tokentilt.models.training",
    "tokentilt.study.jobs.explaining",
    "tokentilt.study.jobs.frame",
    "tokentilt.study.jobs.reducing",
    "tokentilt.study.jobs.training",
)


def run_in_fork(address: Path, server_command: list[str]) -> int | None:
    """Have the server at `address` run this process's job, and return its exit code.

    If nothing listens there yet, start `server_command`, with the listening socket as its standard input.
    Return None if the server cannot be reached. The caller then does the job itself.
    """
    with suppress(OSError), socket.socket(socket.AF_UNIX) as listener:  # only the first job can bind
        listener.bind(str(address))
        listener.listen(socket.SOMAXCONN)
        subprocess.Popen(
            server_command, stdin=listener.fileno(), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
    request = {"arguments": sys.argv[1:], "folder": os.getcwd(), "environment": dict(os.environ)}
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile() as replies:
        try:
            connection.connect(str(address))
            socket.send_fds(connection, [b"\n"], [sys.stdout.fileno(), sys.stderr.fileno()])
            connection.sendall(json.dumps(request).encode() + b"\n")
            if not replies.readline():  # which says that the job has begun
                return None
        except OSError:
            return None
        if exit_code := replies.readline():
            return int(exit_code)
    print("Error: the job's process crashed or was killed, perhaps for lack of memory.", file=sys.stderr)
    return 1


def serve(run_job: Callable[[list[str]], int], libraries: Iterable[str], snakemake: int) -> None:
    """Import the libraries, and then call `run_job` in a fork for each client, until `snakemake` has ended.

    `run_job` gets the client's command line. `snakemake` is a process id.
    """
    preload(libraries)
    if _has_started_cuda():
        sys.exit()  # each job then starts by itself

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            arguments = _take_over(self.request, self.rfile.readline)
            self.wfile.write(b"begun\n")
            exit_code = run_job(arguments)
            sys.stdout.flush()
            sys.stderr.flush()
            self.wfile.write(b"%d\n" % exit_code)

    class Server(socketserver.ForkingMixIn, socketserver.UnixStreamServer):
        max_children = sys.maxsize  # Snakemake limits the jobs

        def service_actions(self) -> None:
            super().service_actions()
            if not Path(f"/proc/{snakemake}").exists():
                sys.exit()

    server = Server("", Handler, bind_and_activate=False)
    server.socket = socket.socket(fileno=os.dup(0))
    server.serve_forever(poll_interval=0.2)


def preload(libraries: Iterable[str]) -> None:
    """Import what the jobs need, and these further `libraries`, but none of the user's code."""
    # Should a library ask torch whether there is a GPU, torch then finds out without starting CUDA.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    gc.disable()
    for name in (*_LIBRARIES, *libraries):
        import_module(name)
    # transformers builds this table on first loading any model, which takes a third of a small job's time.
    import_module("transformers.conversion_mapping").get_checkpoint_conversion_mapping("bert")
    gc.freeze()
    gc.enable()


def _has_started_cuda() -> bool:
    """Return whether an import has started CUDA, whose driver then holds this device open."""
    return any(os.path.realpath(file) == "/dev/nvidia-uvm" for file in Path("/proc/self/fd").iterdir())


def _take_over(connection: socket.socket, read_line: Callable[[], bytes]) -> list[str]:
    """Take on a client's output streams, folder and environment, and return its command line.

    This process then ends as soon as the client does, as when Snakemake cancels the job.
    """
    _, streams, _, _ = socket.recv_fds(connection, 1, 2)
    request = json.loads(read_line())
    for number, stream in enumerate([os.open(os.devnull, os.O_RDONLY), *streams]):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(request["folder"])
    os.environ.clear()
    os.environ.update(request["environment"])
    tempfile.tempdir = None  # so that TMPDIR is read again

    def end_with_client() -> None:
        with suppress(OSError):
            connection.recv(1)
        os._exit(1)

    threading.Thread(target=end_with_client, daemon=True).start()
    return list(request["arguments"])
