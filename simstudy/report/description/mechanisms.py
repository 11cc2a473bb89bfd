"""The section on data-generating mechanisms: the conditions, and the steps that make the data."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import pandas as pd

from simstudy.report.description.facts import DataFiles, StepFacts
from simstudy.report.description.text import (
    Part,
    counted,
    equation,
    gap,
    heading,
    in_brief,
    item,
    name,
    names,
    paragraph,
    plain,
    printed,
    quoted,
)
from simstudy.report.tables.model import Table
from simstudy.store.manifest import Manifest
from simstudy.words import joined

_MOST_CASES, _MOST_COLUMNS, _MOST_NAMED = 40, 8, 4


def mechanisms(manifest: Manifest, about: Mapping[str, Any], files: DataFiles) -> Iterator[Part]:
    yield heading("Data-generating mechanisms")
    steps: Mapping[str, StepFacts] = about["steps"]
    needed = (step for method in manifest.visible for step in steps.get(method, StepFacts()).needs)
    if data_steps := [step for step in dict.fromkeys(needed) if step not in manifest.visible]:
        order = ", in this order" if len(data_steps) > 1 else ""
        yield paragraph(f"The methods' input came from {counted(len(data_steps), 'step')}{order}:")
        yield from (item(*_step(each, steps[each])) for each in data_steps)
    else:
        yield paragraph(gap("Describe how the data were generated."))
    if files.read or files.named:
        yield paragraph(*_data(files))
    as_run = replace(manifest, conditions=manifest.conditions.without_unused_levels())
    yield from _conditions(as_run, about)
    closing = []
    if manifest.constants:
        constants = joined(equation(*each) for each in manifest.constants.items())
        closing.append(f"In all conditions, {constants}.")
    yield paragraph(*closing, gap("Say what each setting means, and why these values were chosen."))


def _step(step: str, facts: StepFacts) -> Iterator[str]:
    yield f"{name(step)}{' (in R)' if facts.in_r else ''}:"
    yield quoted(facts.doc) if facts.doc else gap(f"Describe what {step} does.")
    clauses = [f"depended on {names(facts.reads)}"] if facts.reads else []
    if facts.bound:
        clauses.append(f"used {joined(equation(*each) for each in facts.bound.items())}")
    if facts.fixed:
        clauses.append("was held fixed over the replications")
    elif facts.draws:
        clauses.append(f"was {'evaluated' if facts.in_r else 'drawn'} anew in each replication")
    if clauses:
        yield f"It {', and '.join(clauses)}."


def _data(files: DataFiles) -> Iterator[str]:
    if files.read:
        noun = "files" if files.read[1:] else "file"
        yield f"The study read the {noun} {in_brief(map(name, files.read))}."
    if files.named:
        opening = "Its code also names" if files.read else "The study's code names"
        yield f"{opening} {in_brief(map(name, files.named))}."
    yield gap("Describe the data that were used, and cite their source.")


def _conditions(manifest: Manifest, about: Mapping[str, Any]) -> Iterator[Part]:
    factors, layout = manifest.factors, manifest.conditions.layout
    if not factors:
        yield paragraph("The study had a single condition.")
        return
    varied = [factor for factor, labels in factors.items() if len(labels) > 1]
    verb = "varied" if len(varied) == len(factors) else "set"
    yield paragraph(f"We {verb} {counted(len(factors), 'factor')}:")
    for factor, labels in factors.items():
        if layout.is_range(factor) and len(labels) > 1:
            scale = "logarithmic" if layout.scales[factor] == "log" else "linear"
            levels = f"{len(labels):,} values from {printed(min(labels))} to {printed(max(labels))}"
            yield item(f"{name(factor)}: {levels}, sampled on a {scale} scale.")
        else:
            carried = about.get("levels", {}).get(factor, {})
            levels = in_brief(_level(label, carried.get(str(label), {})) for label in labels)
            yield item(f"{name(factor)}: {levels}.")

    is_listed = manifest.conditions.explicit and not layout.descriptions
    has_table = is_listed and len(manifest) <= _MOST_CASES and len(factors) <= _MOST_COLUMNS
    rules = about.get("exclusions", [])
    if not manifest.conditions.explicit:
        yield paragraph(*_crossing(manifest, varied, rules))
    elif has_table:
        yield paragraph(f"The design had the {counted(len(manifest), 'condition')} in the table.")
        columns = zip(factors.items(), manifest.conditions.positions.T, strict=True)
        cases = {factor: [printed(labels[k]) for k in at] for (factor, labels), at in columns}
        yield Table.from_frame(pd.DataFrame(cases), caption="The simulated conditions")
    else:
        yield paragraph(*_selection(manifest), _excluded_by(rules) if rules else "")


def _level(label: object, carried: Mapping[str, str]) -> str:
    settings = ", ".join(equation(*each) for each in carried.items())
    return f"{printed(label)} ({settings})" if settings else printed(label)


def _crossing(manifest: Manifest, varied: Sequence[str], rules: Sequence[str]) -> Iterator[str]:
    factors = manifest.factors
    sizes = " × ".join(str(len(factors[factor])) for factor in varied)
    n_crossed = math.prod(map(len, factors.values()))
    if (n_dropped := n_crossed - len(manifest)) == 0:
        crossed = f"The factors were fully crossed ({sizes}), which" if len(varied) > 1 else "This"
        yield f"{crossed} gave {counted(len(manifest), 'condition')}."
        return
    yield f"Of the {n_crossed:,} combinations of their levels ({sizes}), we ran {len(manifest):,}."
    if n_dropped <= _MOST_NAMED:
        present = set(map(tuple, manifest.conditions.positions.tolist()))
        every = product(*(range(len(labels)) for labels in factors.values()))
        dropped = [_condition(manifest, each, varied) for each in every if each not in present]
        yield f"We left out {'; '.join(dropped)}."
        yield gap("Say why.")
    elif rules:
        yield _excluded_by(rules)
    else:
        yield gap("Say which were left out, and why.")


def _condition(manifest: Manifest, position: Sequence[int], varied: Sequence[str]) -> str:
    pairs = zip(manifest.factors.items(), position, strict=True)
    levels = [f"{name(f)} = {printed(labels[k])}" for (f, labels), k in pairs if f in varied]
    return f"the condition with {joined(levels)}"


def _excluded_by(rules: Sequence[str]) -> str:
    if not all(rules) or len(rules) > 2 * _MOST_NAMED:
        return gap("Say which combinations were left out, and why.")
    which = "this rule" if len(rules) == 1 else "any of these rules"
    texts = "; ".join(name(printed(rule)) for rule in rules)
    return f"We left out those that met {which}: {texts}. {gap('Say why.')}"


def _selection(manifest: Manifest) -> Iterator[str]:
    """How the conditions were chosen, if they are no grid."""
    layout = manifest.conditions.layout
    if sample := layout.descriptions.get("Sample"):
        yield f"We sampled {plain(sample)}."
        if others := [factor for factor in manifest.factors if factor not in layout.scales]:
            yield f"The points were crossed with the design in {names(others)}."
    if fraction := layout.descriptions.get("Fraction"):
        kind = "the full factorial" if fraction.startswith("all") else "a regular fraction of the"
        design = "design" if fraction.startswith("all") else "two-level factorial design"
        yield f"We ran {kind} {design}: {plain(fraction)}."
        if layout.aliases:
            aliases = "; ".join(map(name, layout.aliases))
            yield f"These effects cannot be told apart: {aliases}."
        elif not fraction.startswith("all"):
            yield "No main effect or two-factor interaction is aliased with another."
    yield f"In all, the design had {counted(len(manifest), 'condition')}."
    if not layout.descriptions:
        yield gap("They are not a full grid: list them, or say how they were chosen.")
