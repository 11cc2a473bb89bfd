"""What makes an analysis at home in Python, where the command's flags are keywords."""

import inspect
import re
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from simstudy.applied.readers.options import Reading
from simstudy.errors import InputError

_Arguments = ParamSpec("_Arguments")
_Returned = TypeVar("_Returned")
_FLAG = re.compile(r"(?<![\w-])--([a-z]+(?:-[a-z]+)*)")


def for_python(analyse: Callable[_Arguments, _Returned]) -> Callable[_Arguments, _Returned]:
    """Spell out `**options` for `help`, and let an error that names a flag name its keyword too."""
    signature = inspect.signature(analyse)
    *own, _ = signature.parameters.values()
    shared = inspect.signature(Reading).parameters.values()
    signature = signature.replace(parameters=[*own, *shared])

    @wraps(analyse)
    def wrapped(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Returned:
        try:
            return analyse(*args, **kwargs)
        except InputError as error:
            keywords = {flag: flag.replace("-", "_") for flag in _FLAG.findall(str(error))}
            pairs = [
                f"--{flag} is {keyword}="
                for flag, keyword in keywords.items()
                if keyword in signature.parameters
            ]
            if pairs:
                error.args = (f"{error}\n(In Python, {', '.join(pairs)})",)
            raise

    vars(wrapped)["__signature__"] = signature
    return wrapped
