"""Hand a new Python process of tokentilt or Snakemake to the fork server, and stand in for it.

Python imports this file at start-up wherever `running.ENVIRONMENT` has put its folder on PYTHONPATH.
"""

import json
import os
import signal
import socket
import sys

PROGRAMS = ("tokentilt", "snakemake", "job.py")


def is_ours(arguments):
    """Tell whether Python's arguments start one of the programs, as a script or with -m."""
    named = [argument for argument in arguments[:2] if argument != "-m"]
    return bool(named) and os.path.basename(named[0]) in PROGRAMS


def stand_in(address, arguments):
    """Have the server run the program on our streams, and end as it ends. Return if the server declines."""
    request = {"arguments": arguments, "folder": os.getcwd(), "environment": dict(os.environ)}
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile() as replies:
        connection.connect(address)
        socket.send_fds(connection, [b"\n"], [0, 1, 2])
        connection.sendall(json.dumps(request).encode() + b"\n")
        reply = replies.readline()
    if reply == "declined\n":
        return
    exit_code = int(reply)
    if exit_code < 0:
        os.kill(os.getpid(), signal.Signals(-exit_code))
    os._exit(exit_code)


if "TOKENTILT_FORK_SERVER" in os.environ and is_ours(sys.orig_argv[1:]):
    stand_in(os.environ["TOKENTILT_FORK_SERVER"], sys.orig_argv[1:])
