"""The options of a run. `Study.run` and `simstudy run` both take theirs from here."""

import inspect
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from functools import cached_property, wraps
from numbers import Real
from typing import Any, Concatenate, ParamSpec, TypeVar

from simstudy.errors import InputError, suggest, whole_number

P = ParamSpec("P")
S = TypeVar("S")
R = TypeVar("R")
Folder = str | os.PathLike[str]

MAX_REPLICATIONS = 100_000_000
MAX_SHARDS = 100_000
_MOST_LOCAL_WORKERS = 1024
NOT_FOR_SOLVING = ("replications", "mcse", "min_replications", "shard")
_PLACES = ("workers", "client", "scheduler", "cluster")
_UNITS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}

# The groups in which `--help` shows the options.
SIZE = {"group": "Size"}
PLACE = {"group": "Where it runs"}
LIMITS = {"group": "Limits and stored results"}


@dataclass(frozen=True)
class Shard:
    """Share `number` of `count`, numbered from 1."""

    number: int
    count: int

    def __str__(self) -> str:
        return f"{self.number}/{self.count}"

    @classmethod
    def parse(cls, text: str) -> "Shard":
        match = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", str(text))
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise InputError(f'The shard "{text}" should be like 3/16, numbered from 1.')
        if int(match[2]) > MAX_SHARDS:
            raise InputError(f'The shard "{text}" is one of too many. Use at most {MAX_SHARDS:,}.')
        return cls(int(match[1]), int(match[2]))

    def share(self, family: int, n_blocks: int) -> tuple[int, int]:
        """This shard's part of a family's blocks.

        Every family is split evenly, so unequal costs cannot unbalance the shards. The parts
        rotate, at a pace that no factor's levels keep, to spread the remainders too.
        """
        part = (self.number - 1 + family + family // self.count) % self.count
        return n_blocks * part // self.count, n_blocks * (part + 1) // self.count


@dataclass(frozen=True)
class Options:
    """How much to run, and where.

    Parameters
    ----------
    replications
        For each condition.
    seed
        With none here or in the study, one is drawn at the first run, and reused.
    out
        The folder for the results; by default, one in results/ named after the study.
    mcse
        The largest Monte Carlo SE to allow for some measures, as in bias=0.001; in Python, a dict.
        Each condition then gets the replications that it needs.
    min_replications
        The fewest that mcse may choose.
    max_replications
        The most that mcse may choose, or that one search for a solution may use.
    workers
        Local Dask workers; 0 runs in this process. By default, every CPU is used.
    cluster
        The path of a profile for Slurm, PBS, SGE, LSF or HTCondor.
    scheduler
        The address or scheduler file of a running Dask cluster.
    client
        A client of a running Dask cluster.
    shard
        Such as 3/16: compute only that share, for `simstudy merge` to join.
    timeout
        Stop any one call after this long (seconds, 90m or 01:30:00), and record it as failed.
    max_time
        Stop the run cleanly after this long.
    methods
        Run only these. What is stored of the others stays, and a later run adds what they lack.
    keep
        Accept results stored by older code, if replaying some gives the same values.
    redo
        Recompute chosen conditions: "n=100", "n=10|20, method=welch" or all.
    retry_failed
        Run the failed replications again.
    notify
        An address for apprise, such as ntfys://ntfy.sh/TOPIC, to tell when the run ends or fails.
        By default, that in SIMSTUDY_NOTIFY. It is never stored or printed.
    """

    replications: int | None = field(default=None, metadata=SIZE)
    _: KW_ONLY
    seed: int | None = None
    out: Folder | None = None
    mcse: Mapping[str, float] | None = field(default=None, metadata=SIZE)
    min_replications: int = field(default=100, metadata=SIZE)
    max_replications: int = field(default=1_000_000, metadata=SIZE)
    workers: int | None = field(default=None, metadata=PLACE)
    cluster: str | os.PathLike[str] | None = field(default=None, metadata=PLACE)
    scheduler: str | os.PathLike[str] | None = field(default=None, metadata=PLACE)
    client: Any = field(default=None, metadata=PLACE)
    shard: str | None = field(default=None, metadata=PLACE)
    timeout: float | str | None = field(default=None, metadata=LIMITS)
    max_time: float | str | None = field(default=None, metadata=LIMITS)
    methods: str | Sequence[str] | None = field(default=None, metadata=LIMITS)
    keep: bool = field(default=False, metadata=LIMITS)
    redo: str | Mapping[str, Any] | None = field(default=None, metadata=LIMITS)
    retry_failed: bool = field(default=False, metadata=LIMITS)
    notify: str | None = field(default=None, repr=False)  # In no group, and so in no record.

    @classmethod
    def for_solving(cls, given: Mapping[str, Any]) -> "Options":
        allowed = [each.name for each in fields(cls) if each.name not in NOT_FOR_SOLVING]
        for name in given.keys() - set(allowed):
            chosen = "The tolerance chooses the replications."
            hint = chosen if name in NOT_FOR_SOLVING else suggest(name, allowed)
            raise InputError(f'Solving has no option "{name}". {hint}')
        (options := cls(**given)).check()
        whole_number("max_replications", options.max_replications, 2000, MAX_REPLICATIONS)
        return options

    @cached_property
    def n_workers(self) -> int | None:
        if self.workers is None:
            return None
        return whole_number("workers", self.workers, 0, _MOST_LOCAL_WORKERS)

    @cached_property
    def own_shard(self) -> Shard | None:
        return None if self.shard is None else Shard.parse(self.shard)

    @cached_property
    def timeout_seconds(self) -> float | None:
        return _seconds("timeout", self.timeout)

    @cached_property
    def max_seconds(self) -> float | None:
        return _seconds("max_time", self.max_time)

    @property
    def names_a_place(self) -> bool:
        return any(getattr(self, name) is not None for name in _PLACES)

    def in_one_sandbox(self) -> "Options":
        """With no workers, a time limit moves the calls to a child process, even if endless."""
        return replace(self, workers=0, max_time=self.max_time or math.inf)

    def check(self) -> None:
        """Refuse a value that cannot be read, and options that do not go together."""
        _ = self.n_workers, self.own_shard, self.timeout_seconds, self.max_seconds
        if len(places := [name for name in _PLACES if getattr(self, name) is not None]) > 1:
            raise InputError(f"{' and '.join(places)} each say where to run. Give only one.")
        if self.client is not None and not hasattr(self.client, "submit"):
            raise InputError("client= takes a distributed.Client. For an address, use scheduler=.")
        if self.shard is not None and self.redo is not None:
            raise InputError(
                "Each shard would discard the others' new results. Give --redo once, without "
                "--shard and with --max-time 1s; then run the shards without it."
            )
        if self.mcse and (self.shard or self.replications is not None):
            other = "shard, as shards cannot agree on sizes" if self.shard else "replications"
            raise InputError(f"mcse chooses the replications, and cannot be used with {other}.")

    def describe(self) -> dict[str, str]:
        """For a run's record: where it ran, and within what limits."""
        names = [each.name for each in fields(self) if each.metadata in (PLACE, LIMITS)]
        given = {name: getattr(self, name) for name in names} | {"shard": self.own_shard}
        shown = {
            name: each for name, each in given.items() if each is not None and each is not False
        }
        return {name: "given" if name == "client" else str(each) for name, each in shown.items()}


def spelled_out(
    kind: Callable[P, Options],
) -> Callable[[Callable[[S, Options], R]], Callable[Concatenate[S, P], R]]:
    """Turn a method that takes `Options` into one that takes, and documents, each of its fields."""
    signature = inspect.signature(kind)

    def decorate(method: Callable[[S, Options], R]) -> Callable[Concatenate[S, P], R]:
        @wraps(method)
        def with_fields(self: S, /, *arguments: P.args, **keywords: P.kwargs) -> R:
            for name in keywords.keys() - signature.parameters.keys():
                hint = suggest(name, signature.parameters)
                raise InputError(f'There is no option "{name}". {hint}')
            return method(self, kind(*arguments, **keywords))

        own = inspect.signature(method)
        parameters = [own.parameters["self"], *signature.parameters.values()]
        with_fields.__signature__ = own.replace(parameters=parameters)  # type: ignore[attr-defined]
        described = (inspect.getdoc(kind) or "").partition("\n")[2]
        with_fields.__doc__ = f"{inspect.getdoc(method)}\n{described}"
        return with_fields

    return decorate


def _seconds(name: str, value: Any) -> float | None:
    if value is None:
        return None
    text = str(value).strip().lower()
    seconds = math.nan
    if isinstance(value, Real):
        seconds = float(value)
    elif (match := re.fullmatch(r"(\d*\.?\d+)\s*([a-z]*)", text)) and match[2] in _UNITS:
        seconds = float(match[1]) * _UNITS[match[2]]
    elif match := re.fullmatch(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)", text):
        days, hours, minutes, rest = (int(each or 0) for each in match.groups())
        seconds = 86400 * days + 3600 * hours + 60 * minutes + rest
    if not seconds > 0:
        raise InputError(f"{name} is {value!r}. Give seconds, or a time such as 90m or 01:30:00.")
    return seconds
