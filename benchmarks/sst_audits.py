"""The default audit on five samples of SST, beside an earlier commit's, and whether its advice holds.

Usage: python benchmarks/sst_audits.py COMMIT FOLDER

It takes over an hour on two cores. FOLDER keeps what is done, so the same command goes on after a stop.
"""

import os
import subprocess
import sys
from pathlib import Path

import common
import greedy
import pandas as pd
import plain_gain
import sst

import tokentilt

SAMPLES = 5
TEXTS = 500
COMPARED = ("greedy", "lime", "occlusion", "quick_int_grad")  # on the unseen sentences


def timed_audit(source: Path, seed: int, out: Path, *flags: str) -> float:
    """Run the audit command of the package in `source` on one sample, and return its seconds."""
    seconds_file = out.with_suffix(".seconds")
    if not seconds_file.exists():
        table = out.with_name(f"sample-{seed}.csv")
        pd.DataFrame({"text": sst.sample("train", TEXTS, seed)}).to_csv(table, index=False)
        command = [sys.executable, "-m", "tokentilt", "audit", common.MODELS["DistilBERT"], str(table)]
        with out.with_suffix(".log").open("w") as log:
            seconds = common.seconds(
                subprocess.run,
                [*command, "--out", str(out), *flags],
                env=os.environ | {"PYTHONPATH": str(source)},
                stdout=log,
                stderr=log,
                check=True,
            )
        seconds_file.write_text(str(seconds))
    return float(seconds_file.read_text())


def shares_on_unseen_sentences(folder: Path) -> pd.Series:
    """Return each method's share of the best gain, with tokens deleted and masked, by a plain loop."""
    model = common.MODELS["DistilBERT"]
    texts = greedy.unseen_sentences()
    rows = pd.concat(
        greedy.explained(model, texts, method, folder / f"DistilBERT-{method}.parquet") for method in COMPARED
    )
    deleted, masked = (
        plain_gain.gains(rows, greedy.of_classifier(model, texts, hidden)) for hidden in ("deleted", "masked")
    )
    gains = deleted + masked
    return gains.mean() / gains.mean().max()


def advice(out: Path, shares: pd.Series) -> str:
    """Return the advice of the audit in `out`, with that method's share of the best gain on unseen texts."""
    card = tokentilt.load(out).scorecard
    for row in card.query("advice == 'use'").itertuples():
        share = f"{shares[row.method]:.0%}" if row.method in shares else "not measured"
        return f"{row.method}{' (provisional)' if row.provisional else ''}, {share}"
    return "no advice"


def main(commit: str, folder: Path) -> None:
    source = folder / commit
    source.mkdir(parents=True, exist_ok=True)
    archive = subprocess.check_output(["git", "archive", commit, "src"], cwd=common.ROOT)
    subprocess.run(["tar", "-x", "-C", source], input=archive, check=True)
    sides = {
        "earlier": (source / "src", []),
        "now": (common.ROOT / "src", []),
        "short": (common.ROOT / "src", ["--minutes", "2"]),
    }
    seconds = {
        (side, seed): timed_audit(package, seed, folder / f"{side}-{seed}", *flags)
        for seed in range(SAMPLES)
        for side, (package, flags) in sides.items()
    }
    shares = shares_on_unseen_sentences(folder)
    print(f"Shares of the best gain on unseen sentences:\n{shares.round(2).to_string()}")
    for (side, seed), spent in seconds.items():
        ratio = spent / seconds["earlier", seed]
        print(
            f"Sample {seed}, {side}: {spent:.0f} s ({ratio:.2f}); {advice(folder / f'{side}-{seed}', shares)}"
        )


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
