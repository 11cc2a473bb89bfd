"""Calibrations as the DataFrames that `fit` and `consistency` write."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from simstudy.applied.calibration.sample import Respondents
from simstudy.applied.readers.parameters import (
    EVERYONE,
    IGNORING_DIF,
    parameter_columns,
    score_columns,
    shape_columns,
)
from simstudy.arrays import IntArray
from simstudy.consistency import Population
from simstudy.irt import estimate_abilities, summed_score_eap
from simstudy.irt.calibration import Calibration, Group
from simstudy.irt.categories import nearest_known, steps_on_scale
from simstudy.irt.fit import model_fit

Populations = Mapping[str, Population]
Scales = Mapping[str, IntArray]
"""The scores that each item offers, whether or not anyone chose them."""


def populations_of(groups: Sequence[Group]) -> dict[str, Population]:
    """A calibration's groups by name, the reference group first."""
    names = [EVERYONE if group.label is None else str(group.label) for group in groups]
    return with_one_standard(dict(zip(names, map(Population.of, groups), strict=True)))


def with_one_standard(groups: Populations) -> dict[str, Population]:
    """The groups, with the first one's items deciding the true class in all."""
    standard = next(iter(groups.values())).items
    return {name: replace(group, standard=standard) for name, group in groups.items()}


def scales_of(calibration: Calibration) -> Scales:
    return dict(zip(calibration.layout.sample.names, calibration.layout.sample.scales, strict=True))


def where(frame: pd.DataFrame, **values: object) -> pd.DataFrame:
    """The rows that have these values in these columns."""
    return frame[np.all([frame[name] == value for name, value in values.items()], axis=0)]


def items_frame(
    populations: Populations,
    scales: Scales,
    calibration: Calibration | None,
    ignoring_dif: Populations,
) -> pd.DataFrame:
    """A row for each item and group, with all that `read_parameters` needs to read it back."""
    errors = calibration.standard_errors() if calibration else [None] * len(populations)
    blocks: dict[str, list[pd.DataFrame]] = {}
    for (name, population), se in zip(populations.items(), errors, strict=True):
        items = population.items
        own = [scales[item] for item in items.names]
        latent: dict[str, object] = {"latent_mean": population.mean, "latent_sd": population.sd}
        item_errors, if_equal = {}, {}
        if se is not None:
            steps = enumerate(steps_on_scale(se.b, items, own).T, start=1)
            item_errors = {"se_a": se.a, "se_c": se.c} | {f"se_b{step}": b for step, b in steps}
            latent |= {"se_latent_mean": se.mean, "se_latent_sd": se.sd}
        if list(populations) != [EVERYONE]:
            latent["group"] = name
        if ignoring_dif:
            equal = ignoring_dif[name].items[list(items.names)]
            columns = parameter_columns(equal, own) | score_columns(equal, own)
            del columns["item"], columns["model"]
            if_equal = {column + IGNORING_DIF: values for column, values in columns.items()}
        parts = [
            parameter_columns(items, own),
            item_errors,
            score_columns(items, own),
            latent,
            if_equal,
            shape_columns(population.shape),
        ]
        blocks[name] = [pd.DataFrame(part, index=range(len(items))) for part in parts]
    # Groups may differ in their numbers of categories, so each block is aligned on its own.
    aligned = [pd.concat(block, ignore_index=True) for block in zip(*blocks.values(), strict=True)]
    return pd.concat(aligned, axis=1)


def scores_frame(sample: Respondents, populations: Populations) -> pd.DataFrame:
    """Each person's summed score and four estimates of ability."""
    frames = []
    for name, population in populations.items():
        members = np.flatnonzero(sample.labels == name)
        if not len(members):
            continue
        answers = sample.answers(name, population.items)
        columns = {
            "person": sample.responses.persons[members],
            "group": name,
            "n_answered": (~np.isnan(answers)).sum(axis=1),
            "summed_score": answers.sum(axis=1),
        }
        if sample.responses.weights is not None:
            columns["weight"] = sample.counts[members]
        known = nearest_known(population.items, answers)
        for method in ("ml", "wle", "map", "eap"):
            columns[method], columns[f"{method}_se"] = estimate_abilities(
                population.items,
                known,
                method,
                mean=population.mean,
                sd=population.sd,
                shape=population.shape,
            )
        frames.append(pd.DataFrame(columns, index=members))
    return pd.concat(frames).sort_index()


def summed_scores_frame(populations: Populations) -> pd.DataFrame:
    """The EAP ability for each summed score."""
    frames = {}
    for name, group in populations.items():
        eap, se = summed_score_eap(group.items, group.mean, group.sd, group.shape)
        frame = pd.DataFrame({"score": group.items.possible_scores, "eap": eap, "eap_se": se})
        frames[name] = frame.dropna()
    return pd.concat(frames, names=["group"]).reset_index(0).reset_index(drop=True)


def distribution_frame(populations: Populations) -> pd.DataFrame:
    """Each group's density of ability, out to where it is too thin to see."""
    frames = []
    for name, group in populations.items():
        z = group.shape.z_at(np.linspace(-6, 6, 301))
        theta, weights = group.theta(z), group.shape.weights(z)
        frame = pd.DataFrame(
            {"group": name, "theta": theta, "density": weights / np.ptp(theta[:2])}
        )
        first, last = np.flatnonzero(weights > weights.max() / 2000)[[0, -1]]
        frames.append(frame[first : last + 1])
    return pd.concat(frames, ignore_index=True)


def fit_frame(calibrations: Mapping[str, Calibration]) -> tuple[pd.DataFrame, list[str]]:
    """A row of fit statistics for each model, and notes on those that could not be computed."""
    rows = []
    notes: list[str] = []
    for name, calibration in calibrations.items():
        fit = model_fit(calibration)
        notes += fit.notes
        ours = ("n_persons", "n_parameters", "log_likelihood", "aic", "bic", "converged")
        its = ("c2", "df", "p", "rmsea", "rmsea_low", "rmsea_high", "cfi", "tli")
        row = {"model": name} | {each: getattr(calibration, each) for each in ours}
        row |= {each: getattr(fit, each) for each in (*its, "srmsr")} | {"n_complete": fit.n}
        if len(calibration.groups) > 1:
            by_group = fit.srmsr_by_group or [np.nan] * len(calibration.groups)
            for group, srmsr in zip(calibration.groups, by_group, strict=True):
                row[f"srmsr_{group.label}"] = srmsr
        rows.append(row | {"latent": "flexible" if calibration.layout.flexible else "normal"})
    return pd.DataFrame(rows), notes
