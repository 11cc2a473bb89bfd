"""The method section in the order of Morris, White and Crowther (2019).

Every statement is a fact in the folder or a docstring of the author's. All else is left as a gap.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from simstudy.report.description.document import Description
from simstudy.report.description.facts import StepFacts, about_of, data_files
from simstudy.report.description.mechanisms import mechanisms
from simstudy.report.description.performance import failures, performance
from simstudy.report.description.text import (
    Block,
    Part,
    counted,
    equation,
    gap,
    heading,
    item,
    name,
    names,
    paragraph,
    plain,
    printed,
    quoted,
    with_levels,
)
from simstudy.report.numbers import percent
from simstudy.store.manifest import Manifest
from simstudy.store.provenance import RunRecord
from simstudy.summary.kinds import POWER, REJECTION_RATE
from simstudy.summary.measure import Measure
from simstudy.summary.stored import Stored
from simstudy.words import joined

_CITED_AS = {"python": "Python", "sklearn": "scikit-learn", "skimage": "scikit-image"}
_REFERENCE = (
    "Morris, T. P., White, I. R., & Crowther, M. J. (2019). Using simulation studies to evaluate "
    "statistical methods. Statistics in Medicine, 38(11), 2074\N{EN DASH}2102."
)


def describe(
    stored: Stored, summary: xr.Dataset, measures: Mapping[str, Measure], tally: pd.DataFrame
) -> Description:
    manifest, writers = stored.manifest, stored.writers
    about = about_of(manifest, stored.store.records)
    records = [record for record in stored.store.records if record.writer in writers]
    parts: list[Part] = [
        Block("title", f"Simulation study: {plain(manifest.name)}"),
        *_opening(summary),
        heading("Aims"),
        *_aims(about),
        *mechanisms(manifest, about, data_files(stored, records)),
        heading("Estimands"),
        *_estimands(manifest, about["steps"], measures),
        heading("Methods"),
        *_methods(manifest, about["steps"]),
        *performance(manifest, about, summary, measures),
        *failures(summary, tally, records),
        heading("Software"),
        paragraph(*_software(manifest, records)),
        heading("Reference"),
        paragraph(_REFERENCE),
    ]
    return Description(parts, stored.store.folder.parent)


def _opening(summary: xr.Dataset) -> Iterator[Part]:
    n_planned, n_done = (int(summary[each].sum()) for each in ("n_planned", "n_done"))
    if n_done < n_planned:
        state = f"The run is UNFINISHED: {percent(n_done / n_planned)} of it is done."
        yield paragraph(gap(f"{state} The counts and Monte Carlo SEs below will change."))
    yield paragraph(
        "We describe the study by its aims, data-generating mechanisms, estimands, methods and "
        "performance measures (ADEMP; Morris et al., 2019)."
    )


def _aims(about: Mapping[str, Any]) -> Iterator[Part]:
    if purpose := about.get("purpose"):
        check = "This is the docstring of the study's file. Make it state the aims."
        yield paragraph(quoted(purpose), gap(check))
    else:
        yield paragraph(gap("State the aims: the questions that the study is to answer."))


def _estimands(
    manifest: Manifest, steps: Mapping[str, StepFacts], measures: Mapping[str, Measure]
) -> Iterator[Part]:
    outputs: dict[float | str, dict[str, None]] = defaultdict(dict)
    tests = []
    for title, measure in measures.items():
        if measure.truth is not None and measure.uses_truth:
            outputs[measure.truth][title] = None
        if measure.kind in (REJECTION_RATE, POWER):
            tests.append(title)
    sentences: list[str] = []
    for truth, titles in outputs.items():
        sentences += _estimand(f"For {names(titles)}, the true value", truth, manifest, steps)
    if outputs:
        sentences.append(gap("Define each estimand in the terms of the model."))
    if tests:
        sentences.append(f"For {names(tests)}, the target was a null hypothesis.")
        sentences.append(gap("State it, and say in which conditions it is true."))
    yield paragraph(*sentences or [gap("State the estimands, or the other targets of the study.")])


def _estimand(
    opening: str, truth: float | str, manifest: Manifest, steps: Mapping[str, StepFacts]
) -> Iterator[str]:
    if not isinstance(truth, str):
        yield f"{opening} was {printed(truth).removesuffix('.0')}."
    elif truth in manifest.constants:
        yield f"{opening} was {equation(truth, manifest.constants[truth])}."
    elif truth in manifest.visible:
        yield f"{opening} was the result of the method {name(truth)}."
    elif (step := truth.partition(".")[0]) in steps:
        part = "the value of" if step == truth else f"{name(truth)}, from"
        ending = f": {quoted(steps[step].doc)}" if steps[step].doc else "."
        yield f"{opening} was {part} the step {name(step)}{ending}"
    else:
        yield f"{opening} was each condition's {name(truth)}."


def _methods(manifest: Manifest, steps: Mapping[str, StepFacts]) -> Iterator[Part]:
    visible = manifest.visible
    facts = {method: steps.get(method, StepFacts()) for method in visible}
    yield paragraph(
        f"We {'compared' if visible[1:] else 'evaluated'} {counted(len(visible), 'method')}:"
    )
    # The variants of one method are described once.
    families = defaultdict(list)
    for method, own in facts.items():
        is_variant = bool(own.bound) and method.endswith(")")
        family = method.partition("(")[0] if is_variant else method
        families[family, own.doc, _applicability(manifest, method)].append(method)
    described: dict[tuple[str, str], str] = {}
    for (family, doc, applicability), members in families.items():
        first = facts[members[0]]
        title = family if members[1:] else members[0]
        arguments = _arguments([facts[each].bound for each in members])
        # Instances of one class share its docstring, and so do the closures of one function.
        if not doc:
            what = gap(f"Describe {title}, and cite its source.")
        elif (twin := described.setdefault((doc, arguments), title)) != title:
            what = gap(f"Its docstring is that of {twin}. Say how the two differ.")
        else:
            what = quoted(doc)
        yield item(
            f"{name(title)}{' (in R)' if first.in_r else ''}:",
            what,
            arguments,
            _inputs(first, steps, visible),
            applicability,
        )
    shared = [
        step
        for step, own in steps.items()
        if own.draws and not own.fixed and all(step in each.needs for each in facts.values())
    ]
    if shared and visible[1:]:
        yield paragraph(
            f"Within a replication, all methods were given the same draw of {names(shared)}, so "
            "comparisons between them are paired."
        )


def _inputs(method: StepFacts, steps: Mapping[str, StepFacts], methods: Sequence[str]) -> str:
    """What a method read beside the data."""
    clauses = []
    if settings := [each for each in method.reads if each not in steps]:
        clauses.append(f"depended on {names(settings)}")
    if others := [each for each in method.reads if each in methods]:
        clauses.append(f"used the results of {names(others)}")
    if method.draws and not method.in_r:  # An R function is seeded whether or not it draws.
        clauses.append("drew random numbers of its own")
    return f"It {', and '.join(clauses)}." if clauses else ""


def _arguments(variants: Sequence[Mapping[str, str]]) -> str:
    """What a method was called with: the same in all its variants, or not."""
    same = [each for each in variants[0].items() if all(each in v.items() for v in variants)]
    sentences = [f"It was run with {joined(equation(*each) for each in same)}."] if same else []
    if variants[1:]:
        differing = [[each for each in v.items() if each not in same] for v in variants]
        values: dict[str, dict[str, None]] = defaultdict(dict)
        for setting, value in (each for own in differing for each in own):
            values[setting][equation(setting, value).partition(" = ")[2]] = None
        levels = "; ".join(with_levels(setting, own) for setting, own in values.items())
        sentences.append(f"Its {counted(len(variants), 'variant')} had {levels}.")
    return " ".join(sentences)


def _applicability(manifest: Manifest, method: str) -> str:
    applies = np.array([cell is not None for cell in manifest.methods[method].cells])
    if applies.all():
        return ""
    where = f"It was applied in {applies.sum():,} of the {len(manifest):,} conditions"
    columns = zip(manifest.factors.items(), manifest.conditions.positions.T, strict=True)
    for (factor, labels), at in columns if applies.any() else ():
        levels = np.unique(at[applies])
        if np.array_equal(np.isin(at, levels), applies):
            which = with_levels(factor, (printed(labels[k]) for k in levels), "or")
            return f"{where}: those with {which}."
    return f"{where}. {gap('Say in which.')}"


def _software(manifest: Manifest, records: Sequence[RunRecord]) -> Iterator[str]:
    versions: dict[str, dict[str, None]] = defaultdict(dict)
    for record in records:
        for package, version in record.versions.items():
            versions[_CITED_AS.get(package, package)][version] = None
    texts = {package: plain(f"{package} {' and '.join(own)}") for package, own in versions.items()}
    if core := [texts.pop(each) for each in ("simstudy", "Python") if each in texts]:
        systems = joined(sorted({plain(record.platform) for record in records}))
        yield f"The study was run with {' in '.join(core)}, on {systems}."
    if texts:
        yield f"It used {joined(texts.values())}."
    block = (
        f"batch of {manifest.batch_size:,} replications" if manifest.batch_size else "replication"
    )
    yield f"The seed was {manifest.seed}."
    if any(method.random for method in manifest.methods.values()):
        yield f"From it, each random step derived a separate stream of numbers for each {block}."
    yield gap("Cite the software, and say where the code and the results can be found.")
