"""Import torch, Snakemake and tokentilt once, and fork each process that the tests start.

A new process spends up to ten seconds on imports, and a small study starts a dozen. `sitecustomize.py`
is the client. Tests of signals, limits and imports use `running.FRESH`, which starts real processes.
"""

import atexit
import gc
import importlib
import json
import os
import pkgutil
import runpy
import select
import signal
import socket
import sys
import tempfile
import threading
from contextlib import suppress

LIBRARIES = (
    "smart_open",
    "snakemake.api",
    "snakemake.cli",
    "snakemake.report",
    "snakemake.workflow",
    "torch._dynamo",  # which an optimiser imports on its first use
    "transformers.models.auto.modeling_auto",
    "transformers.models.auto.tokenization_auto",
    "transformers.models.bert.modeling_bert",
    "matplotlib.backends.backend_agg",
    "matplotlib.backends.backend_pdf",
    "matplotlib.backends.backend_svg",
)
# Python and these libraries read their variables only once, so a fork cannot follow a change in them.
READ_AT_IMPORT = ("HF_", "OPENAI_LOG", "LC_", "LANG", "PYTHONHASHSEED", "PYTHONIOENCODING", "PYTHONUTF8")


def preload():
    """Import the libraries and every module of the package."""
    import tokentilt

    gc.disable()
    modules = [module.name for module in pkgutil.walk_packages(tokentilt.__path__, "tokentilt.")]
    for name in [*LIBRARIES, *modules]:
        if not name.endswith("__main__"):
            importlib.import_module(name)
    gc.freeze()
    gc.enable()


def read_at_import(environment):
    return {name: value for name, value in environment.items() if name.startswith(READ_AT_IMPORT)}


def accept_in_a_fork(listener):
    """Fork for each client, and return its connection in that fork. Exit once the tests close our stdin."""
    is_loaded = False
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        if not is_loaded:  # only now, since most single files of tests start no process
            preload()
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that a fork that has ended leaves no zombie
            is_loaded = True
        connection, _ = listener.accept()
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            listener.close()
            return connection
        connection.close()
    os._exit(0)


def supervise(program, connection):
    """Tell the client how its program ended, and kill the program if the client ends first."""

    has_ended = threading.Event()

    def kill_without_client():
        connection.recv(1)
        if not has_ended.is_set():  # what a program leaves running, such as its own fork server, stays
            with suppress(ProcessLookupError):
                os.killpg(program, signal.SIGKILL)

    threading.Thread(target=kill_without_client, daemon=True).start()
    _, status = os.waitpid(program, 0)
    has_ended.set()
    connection.sendall(f"{os.waitstatus_to_exitcode(status)}\n".encode())
    os._exit(0)


def become(request, streams):
    """Take on the client's streams, folder and environment, and run its program."""
    os.setsid()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    sys.stdout = os.fdopen(1, "w", buffering=1, closefd=False)
    sys.stderr = os.fdopen(2, "w", buffering=1, errors="backslashreplace", closefd=False)
    os.chdir(request["folder"])
    os.environ.clear()
    os.environ.update(request["environment"])
    tempfile.tempdir = None  # TMPDIR is read again
    arguments = request["arguments"]
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        sys.path[0] = os.getcwd()
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = arguments
        sys.path[0] = os.path.dirname(arguments[0])
        runpy.run_path(arguments[0], run_name="__main__")


class QuickExit:
    """Ends a fork after its last exit handler, since taking all the modules apart costs half a second."""

    def __init__(self):
        self.code = 1
        atexit.register(self.end)  # the first handler runs last

    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        if isinstance(error, SystemExit) and isinstance(error.code, int | None):
            self.code = error.code or 0
        elif error is None:
            self.code = 0

    def end(self):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(self.code)


def main():
    quick_exit = QuickExit()
    own_variables = read_at_import(os.environ)
    connection = accept_in_a_fork(socket.socket(fileno=int(sys.argv[1])))
    _, streams, _, _ = socket.recv_fds(connection, 1, 3)
    with connection.makefile() as lines:
        request = json.loads(lines.readline())
    if read_at_import(request["environment"]) != own_variables:
        connection.sendall(b"declined\n")
        os._exit(0)
    if program := os.fork():
        supervise(program, connection)
    connection.close()
    with quick_exit:
        become(request, streams)


if __name__ == "__main__":
    main()
