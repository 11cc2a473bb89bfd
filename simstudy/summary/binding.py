"""Tie a study's measures to its design: find their truths and settings, and check their names."""

import inspect
import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from simstudy.design.cells import Design
from simstudy.design.fingerprint.reach import Reach
from simstudy.design.grid import RESERVED
from simstudy.design.steps import Step, check_supplied, recording_step
from simstudy.errors import InputError, located, suggest
from simstudy.summary import truths
from simstudy.summary.kinds import COVERAGE, CUSTOM, FAILURE_RATE
from simstudy.summary.measure import LEFT_OUT, Measure

_OF_LABELS = {*dir(str), *dir(frozenset)}


@dataclass
class Binding:
    """A study's measures, with what they take from its design.

    Attributes
    ----------
    truths
        Each setting that is a truth or an alpha, with its value in each condition.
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
        visible = {m: names for m, names in outputs.items() if not design.nodes[m].step.hidden}
        for name, measure in self.measures.items():
            flag = []
            if measure.where and recorder_name(measure, measure.where) not in design.nodes:
                flag = [measure.where]
            for method in visible.keys() & {*(measure.methods or ()), *measure.partners}:
                needed = [*measure.required.values(), *flag]
                _require(name, needed, f'"{method}" does not return', [visible[method]])
            # Some method must have even what the others may lack, or its name is mistyped.
            if visible and visible.keys() >= set(measure.methods or ()):
                offers = [visible[method] for method in measure.methods or visible]
                _require(name, [*measure.returned.values(), *flag], "no method returns", offers)
            for role, source in measure.given.items():
                if isinstance(source, str) and source in visible:
                    _check_method_as(role, name, measure, source, visible[source])

    def check_numbers(
        self, outputs: Mapping[str, set[str]], numeric: Mapping[str, set[str]]
    ) -> None:
        """Refuse a measure of numbers if one of its methods, so far, gives it only labels."""
        steps = {
            recorder_name(measure, str(source))
            for measure in self.measures.values()
            for source in (*measure.given.values(), measure.where)
        }
        for name, measure in self.measures.items():
            takes_labels = measure.kind.reads_labels or measure.kind in (CUSTOM, FAILURE_RATE)
            numbers = {measure.where, *(() if takes_labels else measure.returned.values())}
            for method in sorted((outputs.keys() - steps) & set(measure.methods or outputs)):
                is_measured = outputs[method] >= set(measure.required.values())
                if is_measured and (texts := (outputs[method] - numeric[method]) & numbers):
                    raise InputError(
                        f'The measure "{name}" needs numbers, but "{method}" returns labels as '
                        f'"{min(texts)}". Return a number, leave the method out with methods=, or '
                        "count labels with measures.proportions."
                    )

    def check_functions(self) -> None:
        """Try each custom measure on made-up numbers, for slips that no data could mend."""
        numbers = np.random.default_rng(0).random(20)
        for name, functions in self.functions.items():
            measure = self.measures[name]
            arguments = {role: numbers.copy() for role in measure.outputs}
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                try:
                    functions[0](**arguments, **{"truth": numbers} if measure.needs_truth else {})
                except (NameError, AttributeError, ImportError) as error:
                    if isinstance(error, AttributeError) and error.name in _OF_LABELS:
                        continue
                    raise InputError(f'The measure "{name}" fails: {located(error)}') from error
                except Exception:  # It may be the numbers' fault.
                    continue


def _check_method_as(
    role: str, name: str, measure: Measure, method: str, outputs: set[str]
) -> None:
    """A method that serves as a truth or an alpha gives its output of the measure's own name."""
    if role == "truth" and not measure.returned:  # It is ignored.
        return
    output = primary_output(measure)
    _require(name, [output], f'its {role} "{method}" does not return', [outputs])
    limits = {measure.outputs.get("lower"), measure.outputs.get("upper")}
    if measure.kind is COVERAGE and limits <= outputs:
        raise InputError(
            f'The measure "{name}" would take the lower limit of "{method}" for the truth. Name '
            f'the output that holds it, as in truth="{method}.estimate".'
        )


def _require(measure: str, needed: list[str], lack: str, offers: list[set[str]]) -> None:
    """Some one of the methods' sets of outputs must have all that are needed."""
    if not any(offer >= set(needed) for offer in offers):
        best = max(offers, key=lambda offer: len(offer & set(needed)))
        lacking = next(each for each in needed if each not in best)
        raise InputError(
            f'The measure "{measure}" needs the output "{lacking}", which {lack}. '
            + suggest(lacking, sorted(best))
        )


def recorder_name(measure: Measure, path: str) -> str:
    return f"{path} (recorded for {primary_output(measure)})"


def recorders(measures: Mapping[str, Measure], steps: Mapping[str, Step]) -> dict[str, Step]:
    """Hidden methods that record the steps, such as "items.b", which measures refer to.

    Each has the dimensions and labels of the estimate that it goes with.
    """
    found = {}
    for measure in measures.values():
        output = primary_output(measure)
        like = next((step for step in steps.values() if output in step.dims), None)
        dims = like.dims[output] if like else ()
        coords = {dim: like.coords[dim] for dim in dims if like and dim in like.coords}
        for path in (*measure.given.values(), measure.where):
            source, *attributes = str(path).split(".")
            if source in steps and (attributes or not steps[source].recorded):
                name = recorder_name(measure, str(path))
                found[name] = recording_step(name, source, attributes, dims, coords)
    return found


def with_outputs(name: str, measure: Measure, settings: Collection[str]) -> Measure:
    """A custom measure with its outputs: those of its parameters that are nothing else."""
    if measure.function is None:
        return measure
    outputs = {
        each: each
        for each, parameter in inspect.signature(measure.function).parameters.items()
        if each not in (*settings, "truth") and parameter.default is parameter.empty
    }
    if not outputs:
        raise InputError(f'The measure "{name}" reads no output. Name a parameter after one.')
    return replace(measure, outputs=outputs, truth=measure.truth if measure.needs_truth else None)


def bind(measures: Mapping[str, Measure], design: Design) -> Binding:
    binding = Binding()
    known = {*design.grid.names, *design.program.defaults}
    _check_variables(measures, design)
    for name, measure in measures.items():
        _check_names(name, measure, design)
        asker = f'The measure "{name}"'
        for role, source in measure.given.items():
            if not isinstance(source, str):
                continue
            if {source, recorder_name(measure, source)} & design.nodes.keys():
                continue
            if source not in design.program.defaults:
                check_supplied(source, asker, design.grid, design.nodes)
            binding.settings_read.add(source)
            if role == "truth" and not measure.uses_truth and source in binding.truths:
                continue
            use = f'{asker} takes its {role} from "{source}"'
            binding.truths[source] = design.grid.per_condition(
                [source], partial(_setting_value, design, measure, source, use)
            )
        if measure.function is not None:
            parameters = inspect.signature(measure.function).parameters
            settings = [each for each in parameters if each in known and each != "truth"]
            for each in set(settings) - design.program.defaults.keys():
                check_supplied(each, asker, design.grid)
            binding.settings_read.update(settings)
            binding.functions[name] = design.grid.per_condition(
                settings, partial(_with_settings, design, measure.function, settings)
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
        + ([] if measure.label_dim is None else [measure.label_dim])
        for name, measure in binding.measures.items()
    }


def primary_output(measure: Measure) -> str:
    return measure.outputs.get("estimate") or next(iter(measure.outputs.values()))


def _declared(design: Design) -> dict[str, Mapping[str, tuple[str, ...]]]:
    return {name: n.step.dims for name, n in design.methods.items() if not n.step.hidden}


def _check_variables(measures: Mapping[str, Measure], design: Design) -> None:
    """Each name in the summary must mean one thing, and be one that summary.nc can hold."""
    dims = {dim for each in _declared(design).values() for names in each.values() for dim in names}
    label_dims = {each.label_dim for each in measures.values() if each.label_dim is not None}
    for name in (*dims, *label_dims, *measures):
        if name in ("", ".") or "/" in name or "\0" in name:
            raise InputError(
                f'"{name}" cannot name a measure or a dimension in summary.nc. Use letters, '
                "digits and underscores."
            )
    taken = {*RESERVED, *design.grid.factors, *dims}
    if clash := label_dims & taken:
        raise InputError(
            f'measures.proportions would put its labels along "{min(clash)}", but the summary '
            "uses that name for something else. Give it another with dim=."
        )
    # "value" heads a column of summary.csv, and "seconds" one of the status. A measure's name is
    # only an entry there.
    taken = (taken | label_dims) - ({"value", "seconds"} - dims)
    for name, measure in measures.items():
        own = {name, f"{name}_mcse", f"{name}_n"}
        if measure.where is not None:
            own.add(name + LEFT_OUT)
        if clash := taken & own:
            raise InputError(
                f'The measure "{name}" would hide "{clash.pop()}" in the summary. '
                "Give it another name."
            )
        taken |= own


def _check_names(name: str, measure: Measure, design: Design) -> None:
    if measure.needs_truth and measure.truth is None:
        raise InputError(
            f'The measure "{name}" needs the true value. Give truth= a number, or the name of a '
            "setting, a method or a step."
        )
    is_own_flag = measure.where and recorder_name(measure, measure.where) not in design.nodes
    if measure.kind is FAILURE_RATE and is_own_flag:
        raise InputError(
            f'The measure "{name}" would count no failure, as a method that fails gives no '
            f'"{measure.where}". Leave out where=, or name a step.'
        )
    methods = [each for each, node in design.methods.items() if not node.step.hidden]
    for method in [*(measure.methods or ()), *measure.partners]:
        if method not in methods:
            raise InputError(
                f'The measure "{name}" names the method "{method}", which the study lacks. '
                + suggest(method, methods)
            )


def _setting_value(design: Design, measure: Measure, name: str, use: str, position: Any) -> Any:
    output = primary_output(measure)
    rank = max(len(dims.get(output, ())) for dims in _declared(design).values())
    return truths.to_data(design.settings(position)[name].value, measure, rank, use)


def _with_settings(
    design: Design, function: Callable[..., Any], names: list[str], position: Any
) -> Callable[..., Any]:
    settings = design.settings(position)
    return partial(function, **{name: settings[name].value for name in names})
