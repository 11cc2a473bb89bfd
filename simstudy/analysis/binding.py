"""Tie a study's measures to its design: find their truths and settings, and check their names."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from simstudy.analysis.measure import Measure
from simstudy.design.cells import Design
from simstudy.design.fingerprint import Reach
from simstudy.design.grid import RESERVED
from simstudy.design.steps import Step, check_supplied, recording_step
from simstudy.errors import InputError, suggest

COUNTS = ("n_planned", "n_done", "n_failed", "n_warned", "seconds")


@dataclass
class Binding:
    """
    Attributes
    ----------
    truths
        Each setting that is a truth, with its value in each condition.
    functions
        Each custom measure's function in each condition, with its settings filled in.
    """

    measures: dict[str, Measure] = field(default_factory=dict)
    truths: dict[str, list[Any]] = field(default_factory=dict)
    functions: dict[str, list[Callable[..., Any]]] = field(default_factory=dict)
    settings_read: set[str] = field(default_factory=set)

    def to_data(self) -> dict[str, dict[str, Any]]:
        data = {name: measure.to_data() for name, measure in self.measures.items()}
        for name, functions in self.functions.items():
            data[name]["code"] = Reach().fingerprint(list(dict.fromkeys(functions)))
        return data

    def check_outputs(self, design: Design, outputs: Mapping[str, set[str]]) -> None:
        """Refuse a measure of outputs that the methods, as far as they have run, do not give."""
        for name, measure in self.measures.items():
            methods = [
                m for m in design.methods if m in outputs and not design.nodes[m].step.hidden
            ]
            needed = [*measure.outputs.values()]
            if measure.where and recorder_name(measure.where) not in design.nodes:
                needed.append(measure.where)
            asked = [m for m in [*(measure.methods or ()), measure.reference] if m in outputs]
            for among in [[method] for method in asked if method] or [methods] * bool(methods):
                if not any(outputs[method] >= set(needed) for method in among):
                    given = sorted(set().union(*(outputs[method] for method in among)))
                    lacking = next((each for each in needed if each not in given), None)
                    who = f'"{among[0]}" does not return' if asked else "no method returns"
                    raise InputError(
                        f'The measure "{name}" needs the output "{lacking}", which {who}. '
                        + suggest(lacking, given)
                        if lacking
                        else f'The measure "{name}" needs {needed} from one method; none has all.'
                    )
            estimate = primary_output(measure)
            truth = str(measure.truth)
            if truth in outputs and estimate not in outputs[truth]:
                raise InputError(
                    f'The measure "{name}" takes its truth from "{measure.truth}", which has no '
                    f'output "{estimate}". {suggest(estimate, sorted(outputs[truth]))}'
                )


def recorder_name(path: str) -> str:
    return f"{path} (recorded)"


def recorders(measures: Mapping[str, Measure], steps: Mapping[str, Step]) -> dict[str, Step]:
    """Hidden methods that record the steps, such as "items.b", which measures refer to."""
    paths = [
        each for m in measures.values() for each in (m.truth, m.where) if isinstance(each, str)
    ]
    found = {}
    for path in paths:
        name, *attributes = path.split(".")
        if name in steps and (attributes or not steps[name].recorded):
            found[recorder_name(path)] = recording_step(recorder_name(path), name, attributes)
    return found


def bind(measures: Mapping[str, Measure], design: Design) -> Binding:
    binding = Binding()
    known = {*design.grid.names, *design.defaults}
    for name, measure in measures.items():
        _check_names(name, measure, design)
        truth, asker = measure.truth, f'The measure "{name}"'
        if isinstance(truth, str) and not {truth, recorder_name(truth)} & design.nodes.keys():
            if truth not in design.defaults:
                check_supplied(truth, asker, design.grid, design.nodes)
            binding.settings_read.add(truth)
            binding.truths[truth] = design.grid.per_condition(
                [truth], partial(_true_value, design, truth, asker)
            )
        if measure.function is not None:
            parameters = inspect.signature(measure.function).parameters
            settings = [each for each in parameters if each in known and each != "truth"]
            for each in set(settings) - design.defaults.keys():
                check_supplied(each, asker, design.grid)
            binding.settings_read.update(settings)
            binding.functions[name] = design.grid.per_condition(
                settings, partial(_with_settings, design, measure.function, settings)
            )
            outputs = {
                each: each
                for each, parameter in parameters.items()
                if each not in (*settings, "truth") and parameter.default is parameter.empty
            }
            if not outputs:
                raise InputError(f"{asker} reads no output. Name a parameter after one.")
            measure = replace(
                measure, outputs=outputs, truth=truth if measure.needs_truth else None
            )
        binding.measures[name] = measure
        for dim in measure.over:
            if dim not in (dims := output_dims(measure, _declared(design))):
                raise InputError(
                    f'{asker} pools over "{dim}", which is no dimension of its outputs. '
                    + suggest(dim, dims)
                )
    return binding


def output_dims(
    measure: Measure, declared: Mapping[str, Mapping[str, tuple[str, ...]]]
) -> list[str]:
    """The dimensions of a measure's outputs, given each method's declarations."""
    return list(
        dict.fromkeys(
            dim
            for output in [*measure.outputs.values(), measure.where or ""]
            for method, dims in declared.items()
            if measure.methods is None or method in measure.methods
            for dim in dims.get(output, ())
        )
    )


def measure_dims(binding: Binding, design: Design) -> dict[str, list[str]]:
    """What each measure will vary over."""
    return {
        name: [*design.grid.factors, "method"]
        + [dim for dim in output_dims(measure, _declared(design)) if dim not in measure.over]
        for name, measure in binding.measures.items()
    }


def primary_output(measure: Measure) -> str:
    return measure.outputs.get("estimate") or next(iter(measure.outputs.values()))


def _declared(design: Design) -> dict[str, Mapping[str, tuple[str, ...]]]:
    return {name: node.step.dims for name, node in design.methods.items()}


def _check_names(name: str, measure: Measure, design: Design) -> None:
    dims = [dim for each in _declared(design).values() for names in each.values() for dim in names]
    taken = {*RESERVED, *COUNTS, *design.grid.factors, *dims} - {"value"}
    if clash := taken & {name, f"{name}_mcse", f"{name}_n"}:
        raise InputError(
            f'The measure "{name}" would hide "{clash.pop()}" in the summary. Give it another name.'
        )
    if measure.needs_truth and measure.truth is None:
        raise InputError(
            f'The measure "{name}" needs the true value. Give truth= a number, or the name of a '
            "setting, a method or a step."
        )
    methods = [each for each, node in design.methods.items() if not node.step.hidden]
    for method in [*(measure.methods or ()), *filter(None, [measure.reference])]:
        if method not in methods:
            raise InputError(
                f'The measure "{name}" names the method "{method}", which the study lacks. '
                + suggest(method, methods)
            )


def _true_value(design: Design, name: str, asker: str, position: Any) -> Any:
    value = design.settings(position)[name].value
    try:
        return np.asarray(value, dtype=float).tolist()
    except (TypeError, ValueError):
        raise InputError(
            f'{asker} takes its truth from "{name}", but {value!r} is no number.'
        ) from None


def _with_settings(
    design: Design, function: Callable[..., Any], names: list[str], position: Any
) -> Callable[..., Any]:
    settings = design.settings(position)
    return partial(function, **{name: settings[name].value for name in names})
