"""R functions as steps and methods, and scripts written for SimDesign. docs/r.md is the manual."""

from simstudy.r.functions import function
from simstudy.r.session import RWarning

__all__ = ["RWarning", "function"]
