"""What the engine needs to know of a function that another language runs, and of its values."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from inspect import Signature
from typing import Any

from simstudy.errors import InputError

# The default of a parameter that its own language works out, unless the study supplies the name.
COMPUTED = object()

# Among a call's inputs: the values of the last foreign steps behind it. It finds its language as
# they left it, even if a Python step came between.
FOREBEARS = "the forebears"

# Each ends a process that this one has started for such functions. They start again on demand.
closers: list[Callable[[], None]] = []


class ForeignError(Exception):
    """A call failed in the other language.

    Attributes
    ----------
    kind, traceback
        As a failure is recorded: such as "RError" or "Crash", and that language's own traceback.
    """

    def __init__(self, kind: str, message: str, traceback: str = "") -> None:
        super().__init__(message)
        self.kind, self.traceback = kind, traceback

    def __reduce__(self) -> Any:
        return type(self), (self.kind, str(self), self.traceback)


class RefusedError(InputError):
    """A call has shown that the study cannot give right results. It stops the run."""


class Foreign(ABC):
    """A function or a value that describes itself, as a fingerprint cannot look inside it."""

    @property
    @abstractmethod
    def description(self) -> str:
        """Text that tells it from others, apart from its `parts`."""

    @property
    def parts(self) -> Mapping[str, str]:
        """A digest of each function and variable that it depends on."""
        return {}

    @property
    def outlines(self) -> Mapping[str, str]:
        """The `parts`, without what another kind of CPU may round differently."""
        return self.parts

    def __deepcopy__(self, memo: object) -> "Foreign":
        return self  # Nothing that Python does can change it.


class Held(Foreign):
    """The value of a call, which stays in the other language until Python asks for it.

    Attributes
    ----------
    drew
        Whether the call used its language's generator.
    """

    drew: bool

    @property
    @abstractmethod
    def seeds(self) -> tuple[str, ...]:
        """Those that the call gave that generator itself."""

    @abstractmethod
    def fetch(self) -> Any:
        """The value in Python. Raises ForeignError if it has no counterpart there."""

    @abstractmethod
    def digest(self) -> str:
        """Of all that is in the value."""


class Bound(ABC):
    """A function with the arguments that are the same in every replication."""

    @abstractmethod
    def ready(self, inputs: Mapping[str, Any]) -> None:
        """Start and load whatever a call needs, so that this is no part of its time."""

    @abstractmethod
    def __call__(self, inputs: Mapping[str, Any], seed: bytes) -> Held:
        """Make a call, with the generator started from the seed."""

    @abstractmethod
    def save(self, inputs: Mapping[str, Any], seed: bytes, stem: str) -> str:
        """Write a file from which a user can make that call by hand, and say how."""


class ForeignFunction(Foreign):
    """A function to declare as a step or a method."""

    @property
    @abstractmethod
    def __signature__(self) -> Signature:
        """With `rng` among the parameters if it counts as random."""

    @property
    @abstractmethod
    def reads_clock(self) -> bool:
        """Whether its code looks at the time, so that an output may be a timing."""

    @property
    @abstractmethod
    def versions(self) -> Mapping[str, str]:
        """Of its language and its packages. Its own workers check these."""

    @property
    @abstractmethod
    def sources(self) -> Mapping[str, str]:
        """The text of each of its files."""

    @abstractmethod
    def refresh(self) -> None:
        """Read its files again, if they have changed."""

    @abstractmethod
    def named_in(self, texts: Iterable[str]) -> list[str]:
        """The digests of the definitions that it could look up by a name in some settings."""

    @abstractmethod
    def bind(
        self, constants: Mapping[str, Any], inputs: Iterable[str], arrays: Iterable[str] | None
    ) -> Bound:
        """Each call will be given the `inputs`.

        For a method, `arrays` names the outputs that have dimensions; for a step it is None.
        """


def close_all() -> None:
    for close in closers:
        close()
