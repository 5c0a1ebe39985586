"""tokentilt doctor"""

import os
from typing import Annotated

import typer

from tokentilt.core.progress import say


def doctor(
    device: Annotated[
        str | None, typer.Option(metavar="cpu|cuda", help="Default: CUDA where there is a card.")
    ] = None,
) -> None:
    """Check that this machine trains and explains correctly. It needs no network."""
    say("Checking this machine, which takes up to a minute or two.")
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # repeatable CUDA, as in a study's jobs
    try:
        from tokentilt.run.doctor import check_machine
    except (ImportError, OSError, RuntimeError) as error:
        print(f"FAILED  libraries        {type(error).__name__}: {error}")
        print("        Remedy: `pip check` names what is missing; or install tokentilt in a new environment.")
        raise typer.Exit(1) from None

    failed = 0
    for check in check_machine(device):
        if not check.passed:
            failed += 1
        print(f"{'ok' if check.passed else 'FAILED':8}{check.check:17}{check.detail}", flush=True)
        if check.remedy:
            print(f"{'':8}Remedy: {check.remedy}")
    print(f"\nChecks that failed: {failed}." if failed else "\nAll checks passed.")
    raise typer.Exit(1 if failed else 0)
