"""An R script as it stood after its last line: an image for workers, and each variable's digest."""

import os
import re
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from simstudy.design.digest import bytes_digest, digest, file_digest
from simstudy.design.foreign import ForeignError
from simstudy.errors import InputError
from simstudy.r.process import Reply, RProcess, packed

_NAME = re.compile(r"[\w.]+")
# The keys that SimDesign's notifiers take, for Telegram and Pushbullet. Sources go into reports.
_TOKEN = re.compile(r"\d{6,}:[\w-]{30,}|\bo\.[A-Za-z0-9]{32}\b")
_COMPILED = "the compiled code"

_read: dict[tuple[Path, Path, bool], "Script"] = {}


@dataclass(frozen=True, eq=False)
class Script:
    """What reading.R has found.

    Attributes
    ----------
    digests, uses
        For each global variable and each other part: that of its own content, and the globals that
        it uses directly.
    outlines
        Like `digests`, but the same on another kind of CPU.
    always
        The parts that every function depends on, such as the script's options.
    timed
        The parts that look at the clock.
    functions
        For each global function, its parameters as reading.R describes them.
    files
        The digest of each file that was read, the script among them.
    simulation
        What simdesign.R has found in the call of runSimulation.
    scratch
        A folder for R's temporary files that goes with this process, as a killed R leaves them.
    """

    path: Path
    image: bytes
    digests: Mapping[str, str]
    outlines: Mapping[str, str]
    uses: Mapping[str, list[str]]
    always: list[str]
    timed: list[str]
    functions: Mapping[str, list[Any]]
    versions: Mapping[str, str]
    files: Mapping[Path, str]
    sources: Mapping[str, str]
    simulation: Mapping[str, Any]
    scratch: str

    def parts(self, names: Iterable[str]) -> dict[str, str]:
        """The digests of all that some variables depend on."""
        found: dict[str, str] = {}
        waiting = [*names, *self.always]
        while waiting:
            if (name := waiting.pop()) not in found:
                found[name] = self.digests[name]
                waiting += self.uses[name]
        return dict(sorted(found.items()))

    def named_in(self, texts: Iterable[str]) -> list[str]:
        """The globals that some texts name: as a whole, or inside a formula or a call."""
        words = {
            word
            for text in texts
            for word in (_NAME.findall(text) if "~" in text or "(" in text else [text])
        }
        return sorted(words & self.digests.keys())

    def is_current(self) -> bool:
        """Whether its files are as they were. One that is gone has not changed."""
        return all(file_digest(path) == old for path, old in self.files.items() if path.is_file())


def read_script(path: Path, *, simdesign: bool = False) -> Script:
    """Run a script in a new R, unless that was done here since its files last changed."""
    key = path, Path.cwd(), simdesign
    if key not in _read or not _read[key].is_current():
        _read[key] = _run(path, simdesign)
    return _read[key]


def traceback_of(news: Mapping[str, Any]) -> str:
    calls = [f"  {each}\n" for each in news.get("traceback", [])]
    heading = ["Traceback in R (most recent call last):\n"] if calls else []
    return "".join([*heading, *calls, f"Error: {news['error'][0]}\n"])


@lru_cache(maxsize=1000)
def is_in_a_package(path: str) -> bool:
    """Whether a file is part of an installed R package."""
    folders = Path(path).parents
    return any(os.path.isfile(each / "Meta/package.rds") for each in folders)  # noqa: PTH113


def _run(path: Path, simdesign: bool) -> Script:
    own, text = {path: file_digest(path)}, _text_of(path)
    with closing(RProcess(_scratch().name)) as process:
        try:
            reply = process.ask("read", packed(simdesign), str(path), text)
        except ForeignError as error:
            raise InputError(f"{error} It was reading {path.name}; remove any quit().") from None
    if "error" in reply.news:
        raise InputError(_failure(path, reply))
    news, (image, *forms) = reply.news, reply.pieces
    n_parts = len(news["uses"])
    digests = dict(zip(news["uses"], map(bytes_digest, forms[:n_parts]), strict=True))
    outlines = dict(zip(news["uses"], map(bytes_digest, forms[n_parts:]), strict=True))
    compiled = _digests(news["compiled_files"]).values()
    digests[_COMPILED] = outlines[_COMPILED] = digest(digests[_COMPILED], *compiled)
    files = own | _digests(news["files"])
    return Script(
        path=path,
        image=image,
        digests=digests,
        outlines=outlines,
        uses=news["uses"],
        always=news["always"],
        timed=news["timed"],
        functions=dict(news["functions"]),
        versions={"R" if k == "R" else f"R package {k}": v for k, (v,) in news["versions"].items()},
        files=files,
        sources={str(f): _TOKEN.sub("...", _text_of(f)) for f in files if f.suffix.lower() == ".r"},
        simulation=news["simulation"] or {},
        scratch=_scratch().name,
    )


def _failure(path: Path, reply: Reply) -> str:
    if "refused" in reply.news:
        return str(reply.news["error"][0])
    line = "".join(f", in line {number}" for number in reply.news.get("line", []))
    return f"R cannot run {path.name}{line}.\n{traceback_of(reply.news).rstrip()}"


def _digests(names: Iterable[str]) -> dict[Path, str]:
    """Of the user's own files among them."""
    paths = [Path(name) for name in names if os.path.isfile(name)]  # noqa: PTH113  (Path's raises.)
    return {path: file_digest(path) for path in paths if not is_in_a_package(str(path))}


def _text_of(path: Path) -> str:
    """R for Windows saved scripts in its own encoding until 2022."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        return path.read_text(encoding="cp1252", errors="replace")


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="simstudy-r-", ignore_cleanup_errors=True)
