"""A whole search for a setting: its rounds, its files, and what it says at the end."""

from collections.abc import Sequence
from functools import partial

from simstudy.console import say
from simstudy.design.grid import Exclusion
from simstudy.errors import InputError
from simstudy.imports import import_quickly
from simstudy.report.figures import FOR_FIGURES
from simstudy.runner import Runner
from simstudy.running import work_done
from simstudy.solving.asked import save_question
from simstudy.solving.question import Question
from simstudy.solving.rounds import Rounds
from simstudy.solving.solved import PAGE, Solved, claim_outputs
from simstudy.store.manifest import Manifest
from simstudy.store.provenance import describe_runs
from simstudy.store.store import Store
from simstudy.summary.counts import tally_notes
from simstudy.summary.stored import Stored


def solve(runner: Runner, question: Question, exclude: Sequence[Exclusion]) -> Solved:
    blueprint, folder = runner.blueprint, runner.store.folder.parent
    blueprint.binding.check_functions()
    runner.subset.check_targets([question.measure], "solve")
    claim_outputs(folder)
    # A folder that shows an ordinary run lends its replications, and goes on showing that run.
    is_ours = not (folder / "summary.nc").exists()
    if not runner.store.manifest_path.exists():
        runner.publish()  # It holds the seed.
    runner.dispatcher.idle_work += [partial(import_quickly, name) for name in FOR_FIGURES]
    rounds = Rounds(runner, question, exclude)
    with runner:
        runner.workers.warm_up()
        runner.reconcile()
        rows = rounds.run()
        runner.compare_redone()
    manifest = rounds.manifest()
    if is_ours:
        manifest.save(runner.store.manifest_path)
    if not rows:
        raise InputError(
            f'"{question.measure}" has no value anywhere in the range. Check the names of the '
            "outputs that it uses, and any where=, when= or exclusion."
        )

    measure = blueprint.binding.measures[question.measure]
    solved = Solved(
        blueprint.name, manifest.seed, folder, question, measure, rows, rounds.remarks()
    )
    store = runner.store.scan()
    solved.save(tally_notes(Stored(manifest, store)), provenance(question, manifest, store))
    save_question(runner, question)
    lines = [repr(solved), *solved.remarks, f"{work_done(runner)}. See {folder / PAGE}"]
    if is_ours and any(row.n_failed.any() for row in rows):
        command = f"`simstudy replay {folder}`" if blueprint.file else "study.replay(..., out=...)"
        lines.append(f"That page lists the errors, and {command} shows one.")
    say("\n".join(lines))
    return solved


def provenance(question: Question, manifest: Manifest, store: Store) -> dict[str, str]:
    """The closing rows of a solution's page."""
    facts = {
        "Range": f"{question.setting} from {question.axis.low:g} to {question.axis.high:g}",
        "Tolerance": f"{question.tolerance:g}",
        "Seed": str(manifest.seed),
        **{f"Constant {name}": text for name, text in manifest.constants.items()},
        **describe_runs(store.records, manifest.seed),
    }
    facts.pop(f"Constant {question.setting}", None)
    return facts
