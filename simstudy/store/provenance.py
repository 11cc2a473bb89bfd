"""The record that each run leaves of what it did, and with what."""

import json
import platform
import secrets
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from simstudy.atomic import replacing
from simstudy.errors import InputError
from simstudy.options import MAX_SHARDS
from simstudy.store.disk import files_in

_RUNS_SHOWN = 10


@dataclass
class RunRecord:
    """One run. docs/store.md describes the fields."""

    number: int
    generation: int
    seed: int
    design: dict[str, str]
    source: dict[str, str]
    versions: dict[str, str]
    git_commit: str | None
    code: dict[str, dict[str, str]]
    options: dict[str, str]
    kept: list[list[str]] = field(default_factory=list)
    redone: list[list[str]] = field(default_factory=list)
    confirmed: list[str] = field(default_factory=list)
    implied: list[list[str]] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)
    written: dict[str, str | None] = field(default_factory=dict)
    spellings: dict[str, str] = field(default_factory=dict)
    outlines: dict[str, str] = field(default_factory=dict)
    unrepeatable: list[str] = field(default_factory=list)
    cpus: dict[str, str] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)
    discarded: bool = False
    cpu: str = ""
    set_order: int = 0
    writer: str = field(default_factory=lambda: secrets.token_hex(5))
    platform: str = field(default_factory=lambda: f"{platform.system()} {platform.machine()}")
    started: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    seconds: float | None = None
    worker_seconds: float = 0.0
    finished: bool = False

    @property
    def n_accepted(self) -> int:
        """How many entries vouch for the rows of other runs, after replaying them."""
        return len(self.kept) + len(self.confirmed) + len(self.cpus)

    def save(self, folder: Path) -> None:
        with replacing(folder / f"{self.number:04}-{self.writer}.json", durable=True) as partial:
            partial.write_text(json.dumps(asdict(self), indent=1), encoding="utf-8")


def read_records(folder: Path) -> list[RunRecord]:
    """The runs of a store, oldest first."""
    records = []
    for path in files_in(folder, "[0-9]*.json"):
        try:
            records.append(RunRecord(**json.loads(path.read_bytes())))
        except (ValueError, TypeError) as error:
            raise InputError(
                f"The run record {path} is damaged ({error}). Restore it, or delete it and "
                "repeat any --keep or --redo that it held."
            ) from error
    return sorted(records, key=lambda record: (record.number, record.writer))


def unconfirmed(records: Sequence[RunRecord], versions: Mapping[str, str]) -> list[RunRecord]:
    """The runs with other library versions, whose results no run with these has replayed."""
    alike = [record for record in records if not describe_moves([record], versions)]
    cleared = {writer for record in alike for writer in (record.writer, *record.confirmed)}
    return [record for record in records if record.writer not in cleared]


def mixed_versions(records: Sequence[RunRecord], writers: set[str]) -> str:
    """How some runs' library versions differ, unless a replay has shown that they agree."""
    moves = ""
    for versions in {str(record.versions): record.versions for record in records}.values():
        doubted = [each for each in unconfirmed(records, versions) if each.writer in writers]
        if not (moves := describe_moves(doubted, versions)):
            break
    return moves


def describe_moves(records: Sequence[RunRecord], versions: Mapping[str, str]) -> str:
    moves = {
        f"{name} {old} to {versions[name]}"
        for record in records
        for name, old in record.versions.items()
        if versions.get(name, old) != old
    }
    return ", ".join(sorted(moves))


def git_commit(folder: Path) -> str | None:
    """The commit that a folder is at, with "-dirty" if tracked files have changed since."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return done.stdout.strip() or None


def mixed_platforms(platforms: Sequence[str]) -> dict[str, str]:
    """A row to replace one of `describe_runs`, if several systems or kinds of CPU computed."""
    if len(platforms) < 2:
        return {}
    remark = (
        f"These results come from mixed platforms ({'; '.join(platforms)}). Each replication is "
        "valid, but on another platform its last digits, and some kinds of draw, can differ."
    )
    return {"Platform": remark}


def describe_runs(records: Sequence[RunRecord], seed: int) -> dict[str, str]:
    """Rows of text about the runs with a seed; "source" holds the study's code at the last."""
    own = [record for record in records if record.seed == seed]
    if not own:
        return {}
    last = own[-1]
    rows = {
        "Versions": ", ".join(f"{name} {version}" for name, version in last.versions.items()),
        "Platform": last.platform,
        "Git commit": last.git_commit or "none",
        "Core time": f"{sum(each.worker_seconds for each in own):,.1f} s in {len(own):,} run(s)",
    }
    for record in own:
        is_notable = record.kept or record.redone or record.confirmed or record.remarks
        if is_notable or record in own[-_RUNS_SHOWN:]:
            facts = [
                f"started {record.started}",
                "did not finish" if not record.finished else f"took {record.seconds:,.1f} s",
                *(f"{name} {value}" for name, value in record.options.items()),
                *(f"kept {name} after a change" for name in sorted({k[0] for k in record.kept})),
                *(remark.rstrip(".") for remark in record.remarks),
            ]
            rows[f"Run {record.number} ({record.writer})"] = "; ".join(facts)
    return rows | {"source": "\n".join(f"# {name}\n{text}" for name, text in last.source.items())}


def missing_shards(records: Sequence[RunRecord]) -> list[str]:
    """The shards of the latest split that no run has finished."""
    shards = [(r.options["shard"], r.finished) for r in records if "shard" in r.options]
    count = int(shards[-1][0].partition("/")[2]) if shards else 0
    finished = {shard for shard, has_finished in shards if has_finished}
    every = (f"{number}/{count}" for number in range(1, min(count, MAX_SHARDS) + 1))
    return [shard for shard in every if shard not in finished]
