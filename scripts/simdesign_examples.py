"""Run every call of runSimulation in SimDesign's vignettes and help pages, here and in SimDesign.

Usage: python scripts/simdesign_examples.py [REPLICATIONS] [NAME ...]

Each call is run as it is typed, after the definitions before it, but with fewer replications. A
difference is judged by its SE: the root of 2 times ours. Calls that use `future`, a cluster or
notifications are skipped.
"""

import io
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import chdir, redirect_stderr
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import simstudy
from simstudy.r.process import find_rscript
from simstudy.r.scripts import read_script
from simstudy.r.simulation import Simulation

PROGRAM = Path(__file__).absolute().with_suffix(".R")
SKIPPED = {
    ".barred": "skipped: uses future, a cluster or notifications",
    ".dependent": "skipped: needs an earlier result or a cluster",
}


def in_r(*arguments: object) -> bool:
    command = [find_rscript(), str(PROGRAM), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL).returncode == 0


def compare(script: Path, replications: int, known: set[str]) -> tuple[str, list[float]]:
    """What came of a script, and each of its values' difference from SimDesign's, in SEs."""
    try:
        study, simulation = simstudy.load(script), Simulation(read_script(script, simdesign=True))
        if (identity := f"{simulation.code} {simulation.cases}") in known:
            return "loaded: the same study as an earlier call", []
        summary = study.run(replications, seed=1, workers=0).summary
    except simstudy.InputError as error:
        if in_r("run", script, 2, "theirs.csv"):
            return f"FAILED: {error}", []
        return f"fails in SimDesign too: {str(error).splitlines()[-1]}", []
    known.add(identity)
    if "Summarise" not in simulation.roles:
        return "ran: no Summarise", []
    if not in_r("run", script, replications, "theirs.csv"):
        return "ran: but fails in SimDesign", []
    theirs, ours = pd.read_csv("theirs.csv"), summary.to_dataframe().reset_index()
    own = {*simulation.factors.values(), "REPLICATIONS", "SIM_TIME", "SEED", "ERRORS", "WARNINGS"}
    ours = ours[ours["n_planned"] > 0]
    rows = [simulation.place_of(each) for each in ours.to_dict("records")]
    scores = []
    for name in theirs.columns.difference(list(own)):
        if name not in ours:
            return f"FAILED: no measure {name}", []
        difference = ours[name].to_numpy() - theirs[name].to_numpy()[rows]
        errors = np.sqrt(2) * ours[f"{name}_mcse"].to_numpy()
        scores += (difference[errors > 1e-12] / errors[errors > 1e-12]).tolist()
    return "ran: compared", [each for each in scores if np.isfinite(each)]


def main(replications: int, names: list[str]) -> None:
    counts: Counter[str] = Counter()
    known: set[str] = set()
    scores: list[float] = []
    with tempfile.TemporaryDirectory() as folder, mock.patch("simstudy.Results.report"):
        in_r("list", folder)
        for script in sorted(Path(folder).iterdir()):
            if names and not script.name.startswith(tuple(names)):
                continue
            verdict, own = SKIPPED.get(script.suffix), []
            if verdict is None:
                with (
                    tempfile.TemporaryDirectory() as empty,
                    chdir(empty),
                    redirect_stderr(io.StringIO()),
                ):
                    verdict, own = compare(script, replications, known)
            largest = f", {len(own)} values, largest |z| {np.abs(own).max():.1f}" if own else ""
            print(f"{script.stem}: {verdict}{largest}", flush=True)
            counts[
                verdict
                if verdict.startswith(("ran", "loaded", "skipped"))
                else verdict.split(":")[0]
            ] += 1
            scores += own
    print(*(f"{count} {verdict}" for verdict, count in sorted(counts.items())), sep="\n")
    inside = np.mean(np.abs(scores) < 1.96)
    print(
        f"{len(scores)} values: {inside:.1%} within 1.96 SEs; the SD of z is {np.std(scores):.2f}"
    )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 200, sys.argv[2:])
