"""Where another platform gives other replications: run the study anew, and compare summaries.

Two runs with other draws differ by chance, within limits that their Monte Carlo SEs give. But where
the draws are the same and only some results differ, chance explains far less, so there the
summaries of the same replications must agree within one SE.
"""

from collections.abc import Iterator, Mapping, Set
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy import stats

from simstudy.arrays import BoolArray, FloatArray, IntArray
from simstudy.engine.reuse.comparing import is_precise
from simstudy.options import Options
from simstudy.publishing.outputs import Recomputed
from simstudy.publishing.replications import USUAL_SECONDS, Recomputation
from simstudy.publishing.subject import Subject
from simstudy.publishing.verification import Verification
from simstudy.runner import Runner
from simstudy.scratch import scratch_folder
from simstudy.store.manifest import Manifest
from simstudy.store.store import Store
from simstudy.summary.measure import SECONDS
from simstudy.summary.stored import Stored
from simstudy.summary.tidy import measure_names
from simstudy.words import first_few

_FALSE_ALARMS = 0.01  # The chance that any value of a sound study is past its limit.
_FEWEST_REPLICATIONS, _PAIRED_REPLICATIONS = 100, 1000
_ROUNDING = 1e-8
_FAILURES = "the share/of failures"  # No measure has a slash in its name.


class _Values(NamedTuple):
    value: FloatArray
    mcse: FloatArray
    n: FloatArray


def compare_summaries(
    subject: Subject,
    replays: Recomputation,
    sample: int | None,
    options: Options,
    found: Verification,
) -> None:
    methods, manifest = list(replays.excused), subject.today
    who = first_few([f'"{name}"' for name in methods])
    if manifest is None or not manifest.measures:
        found.obstacles.append(
            f"{who} gives other values on this platform, and there are no measures to compare."
        )
        return
    affordable = USUAL_SECONDS / max(replays.seconds_for_one_of_each, 1e-9)
    most = int(max(affordable, (sample or 0) / len(subject.counts)))
    counts = np.minimum(manifest.replications, most)
    if most < min(_FEWEST_REPLICATIONS, manifest.replications.max()):
        found.obstacles.append(
            f"{who} gives other values on this platform. To compare the summaries, give --sample "
            f"{_FEWEST_REPLICATIONS * len(subject.counts)} or more."
        )
        return

    functions = subject.blueprint.binding.functions
    published = Recomputed(manifest, subject.store, functions).summary
    old = Recomputed(replace(manifest, replications=counts), subject.store, functions)
    with scratch_folder() as scratch:
        new = _run_anew(subject, manifest, counts, options, scratch)
        same_draws = _same_draws(old.stored, new.stored)
        anew = new.summary
    timed = {SECONDS, *replays.unsteady}
    names = [name for name in measure_names(published) if not _uses(manifest, name, timed)]
    if len(names) < len(measure_names(published)):
        found.left_out.append("the measures of outputs that do not repeat")
    gaps = list(_gaps(names, published, old.summary, anew, same_draws))
    _judge(gaps, who, counts, found)


def _uses(manifest: Manifest, measure: str, outputs: Set[str]) -> bool:
    return not outputs.isdisjoint(manifest.measures.get(measure, {}).get("outputs", {}).values())


def _run_anew(
    subject: Subject, manifest: Manifest, counts: IntArray, options: Options, scratch: Path
) -> Recomputed:
    methods, only = {}, {}
    for name, cells in subject.blueprint.design.cells.items():
        stored = manifest.methods[name].cells if name in manifest.methods else [None] * len(cells)
        only[name] = np.array([bool(cell and subject.store.spans(cell)) for cell in stored])
        if name in manifest.methods:
            own = [now if then else None for now, then in zip(cells, stored, strict=True)]
            methods[name] = replace(manifest.methods[name], cells=own)
    store = Store(scratch).scan()
    with Runner(subject.blueprint, counts, store, options) as runner:
        runner.compute(counts, only=only, purpose="running anew")
    shown = replace(manifest, methods=manifest.methods | methods, replications=counts)
    return Recomputed(shown, store.scan(), subject.blueprint.binding.functions)


def _same_draws(old: Stored, new: Stored) -> xr.DataArray:
    """For each condition and method, whether every precise output follows the stored one."""
    manifest = old.manifest
    same = np.zeros((len(manifest), len(manifest.visible)), bool)
    for column, method in enumerate(manifest.visible):
        outputs = old.shapes[method].keys() & new.shapes[method].keys()
        for condition, count in enumerate(manifest.replications.tolist()):
            where = [condition], range(min(count, _PAIRED_REPLICATIONS)), dict[str, slice]()
            pairs = [[each.read(method, name, *where) for each in (old, new)] for name in outputs]
            following = [follows for pair in pairs for follows in _follows(*pair)]
            same[condition, column] = bool(following) and all(following)
    return xr.DataArray(old.on_grid(same, False), dims=[*old.grid_dims(), "method"])


def _follows(old: FloatArray, new: FloatArray) -> Iterator[bool]:
    """Whether most values are nearly equal, or all lie on a line; nothing if they cannot tell."""
    if old.shape != new.shape:
        return
    known = np.isfinite(old) & np.isfinite(new)
    old, new = old[known], new[known]
    if len(old) > 10 and is_precise(old) and is_precise(new) and old.std() and new.std():
        # A statistic of small counts takes few values, and so often meets itself by chance.
        by_chance = np.isclose(old, np.roll(new, 1), rtol=1e-4, atol=0).mean()
        if by_chance < 0.2:
            is_close = np.isclose(old, new, rtol=1e-4, atol=0).mean() > 0.5
            yield bool(is_close or _correlation(old, new) > 0.9999)


def _correlation(old: FloatArray, new: FloatArray) -> float:
    """Of the changes from one value to the next, as an array's elements differ in their means."""
    return float(stats.spearmanr(np.diff(old), np.diff(new)).statistic)


class _Gap(NamedTuple):
    """One measure's values, recomputed against published.

    Attributes
    ----------
    z
        In SEs of the difference. NaN where neither has a value, or where there is no SE.
    is_off
        Where the same draws give a value more than one SE from the stored one.
    """

    name: str
    template: xr.DataArray
    old: _Values
    new: _Values
    z: FloatArray
    is_off: BoolArray


def _gaps(
    names: list[str],
    published: xr.Dataset,
    first: xr.Dataset,
    anew: xr.Dataset,
    same_draws: xr.DataArray,
) -> Iterator[_Gap]:
    summaries = [_with_failures(each) for each in (published, first, anew)]
    for name in [*names, _FAILURES]:
        template = summaries[0][name]
        old, early, new = (_values(summary, name, template) for summary in summaries)
        with np.errstate(all="ignore"):
            # A short run can show no spread at all, as when nothing is rejected.
            expected = old.mcse * np.sqrt(old.n / new.n)
            error = np.hypot(old.mcse, np.fmax(new.mcse, expected))
            z = np.where(_are_equal(old.value, new.value), 0, np.abs(old.value - new.value) / error)
            is_off = np.abs(early.value - new.value) > np.fmax(early.mcse, new.mcse)
        is_off &= ~_are_equal(early.value, new.value)
        is_off &= same_draws.broadcast_like(template).transpose(*template.dims).to_numpy()
        yield _Gap(name, template, old, new, z, is_off)


def _with_failures(summary: xr.Dataset) -> xr.Dataset:
    n = summary["n_done"].where(summary["n_done"] > 0)
    share = summary["n_failed"] / n
    mcse = np.sqrt(share * (1 - share) / n)
    return summary.assign({_FAILURES: share, f"{_FAILURES}_mcse": mcse, f"{_FAILURES}_n": n})


def _values(summary: xr.Dataset, name: str, template: xr.DataArray) -> _Values:
    if name not in summary:
        return _Values(*np.full((3, *template.shape), np.nan))
    arrays = (summary[name + end].reindex_like(template) for end in ("", "_mcse", "_n"))
    return _Values(*(each.to_numpy().astype(float) for each in arrays))


def _are_equal(first: FloatArray, second: FloatArray) -> BoolArray:
    return np.isclose(first, second, rtol=_ROUNDING, atol=1e-11)


def _judge(gaps: list[_Gap], who: str, counts: IntArray, found: Verification) -> None:
    measures = gaps[:-1]
    n_judged = sum(int((~np.isnan(gap.z)).sum()) for gap in measures)
    n_values = sum(int((~np.isnan(gap.old.value)).sum()) for gap in measures)
    if not n_judged:
        found.obstacles.append(f"{who} gives other values here, and no measure has an SE.")
        return
    if n_values > n_judged:
        found.left_out.append(f"{n_values - n_judged:,} summary value(s) with no SE or no match")
    tail = _FALSE_ALARMS / 2 / sum(int((gap.z > 0).sum()) or 1 for gap in gaps)
    for gap in gaps:
        limits = stats.t.isf(tail, np.fmax(np.fmin(gap.old.n, gap.new.n) - 1, 1))
        if (beyond := (gap.z > limits) | gap.is_off).any():
            at = np.unravel_index(np.argmax(np.where(beyond, gap.z, -1)), beyond.shape)
            why = "though the draws are the same" if gap.is_off[at] else "beyond Monte Carlo error"
            found.differences.append(
                f"{gap.name.replace('/', ' ')} is {gap.old.value[at]:.4g} in the folder and "
                f"{gap.new.value[at]:.4g} here, at {_place(gap.template, at)}, {why} "
                f"({beyond.sum():,} such value(s))."
            )
    largest = max(float(np.nanmax(gap.z, initial=0)) for gap in measures)
    found.is_exact = False
    found.checked.append(
        f"Other values: {who} does not repeat on this platform, so the study was run anew with up "
        f"to {counts.max():,} replications. Of {n_judged:,} summary values, the farthest is "
        f"{largest:.1f} SEs of the difference from the folder's; chance allows "
        f"{stats.norm.isf(tail):.1f}, and a smaller error would not show."
    )


def _place(template: xr.DataArray, at: tuple[Any, ...]) -> str:
    coords: Mapping[Any, Any] = template[at].coords
    return ", ".join(f"{name}={each.item()}" for name, each in coords.items())
