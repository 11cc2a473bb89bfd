"""A method at several levels of its own tuning parameters, as a method for each."""

import inspect
import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from simstudy.design.levels import Level, list_levels, parse_levels
from simstudy.design.steps import Step
from simstudy.errors import InputError, suggest

_MOST_VARIANTS = 1000


def with_variants(steps: Mapping[str, Step], varied: Mapping[str, Any]) -> dict[str, Step]:
    """The steps, with each varied method replaced by one for each combination of its levels."""
    methods = [name for name, step in steps.items() if step.recorded]
    for name in [name for name in varied if varied[name] and name not in methods]:
        raise InputError(f'vary: the study has no method "{name}". {suggest(name, methods)}')
    expanded: dict[str, Step] = {}
    for name, step in steps.items():
        for source in [each for each in step.parameters() if varied.get(each)]:
            raise InputError(
                f'The {step} asks for "{source}", which is varied, and so has several values. '
                "Put the tuning parameter in the grid instead."
            )
        for each in _variants(step, varied[name]) if varied.get(name) else [step]:
            if expanded.setdefault(each.name, each) is not each:
                raise InputError(f'The study has two methods "{each.name}". Rename one of them.')
    return expanded


def methods_named(names: Iterable[str], methods: Iterable[str]) -> list[str]:
    """The names, with that of a varied method replaced by those of its variants."""
    known, found = list(methods), []
    for name in names:
        variants = [each for each in known if each.startswith(f"{name}(") and name not in known]
        found += variants or [name]
    return list(dict.fromkeys(found))


def _variants(step: Step, given: Any) -> list[Step]:
    place = f"vary of the {step}"
    if not isinstance(given, Mapping):
        raise InputError(f'{place} gives levels by name, as in {{"penalty": [0.1, 1, 10]}}.')
    try:
        # Sorted, so that a variant's name does not depend on that of the keys.
        levels = {
            name: parse_levels(name, list_levels(name, given[name])) for name in sorted(given)
        }
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    if (count := math.prod(map(len, levels.values()))) > _MOST_VARIANTS:
        raise InputError(f"{place} makes {count:,} methods; the limit is {_MOST_VARIANTS:,}.")
    combinations = itertools.product(*levels.values())
    return [_variant(step, dict(zip(levels, each, strict=True))) for each in combinations]


def _variant(step: Step, levels: Mapping[str, Level]) -> Step:
    parameters = inspect.signature(step.function).parameters
    bound = dict(step.bind)
    for name, level in levels.items():
        bound |= {each: setting.value for each, setting in level.settings.items()}
        if len(level.settings) > 1 and name not in parameters:
            del bound[name]  # It only names a group of settings.
    label = ", ".join(f"{name}={level.identity}" for name, level in levels.items())
    return replace(step, name=f"{step.name}({label})", bind=bound)
