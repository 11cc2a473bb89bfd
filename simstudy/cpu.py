"""Name the kind of CPU, since last digits and some draws differ from one kind to another."""

import platform
from typing import Any

import numpy as np


def kind_of_cpu(libraries: list[dict[str, Any]]) -> str:
    """The system, and the instructions that NumPy and its linear algebra use on this machine."""
    extensions = np.show_config(mode="dicts").get("SIMD Extensions", {})
    widest = (extensions.get("baseline", []) + extensions.get("found", []))[-1:]
    kernels = sorted({each["architecture"] for each in libraries if each.get("architecture")})
    return " ".join([platform.system(), platform.machine(), *widest, *kernels])
