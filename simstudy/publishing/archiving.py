"""`archive`: pack a run with all that another person needs to verify it."""

import hashlib
import json
import os
import posixpath
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.util import decode_source
from pathlib import Path

from simstudy.addresses import sources_without_addresses
from simstudy.atomic import replacing
from simstudy.engine.pools.workers import Workers
from simstudy.errors import InputError
from simstudy.options import Folder, Options
from simstudy.publishing import instructions
from simstudy.publishing.environment import requirements
from simstudy.publishing.layout import Layout, Sources, find_sources
from simstudy.publishing.outputs import recorded_outputs
from simstudy.publishing.privacy import paths_held
from simstudy.publishing.subject import Subject, find_study_file
from simstudy.report.description.drafts import DRAFT, NEWER_DRAFT
from simstudy.report.folder import RECORD
from simstudy.solving import asked as questions
from simstudy.store.provenance import describe_moves
from simstudy.store.store import Store
from simstudy.words import first_few

# Nothing else in a folder is packed: a cluster leaves its logs, job scripts and keys there.
_OF_THE_STORE = (
    "runs/[0-9]*.json", "*.stamp", "seed-*", "spellings-*.json", "outputs.json", questions.FILE,
)  # fmt: skip
_PACKED_ALREADY = {".parquet", ".png", ".docx", ".whl"}


@dataclass(frozen=True, repr=False)
class Archive:
    """What `archive` has written. Printed, it is what the author should know before sharing it.

    Attributes
    ----------
    data
        The study's data files by their places in the archive, and whether each is included.
    paths
        The absolute paths and addresses that the study or its store already held.
    """

    path: Path
    n_files: int
    data: Mapping[str, bool]
    paths: list[str]
    remarks: list[str]

    def __repr__(self) -> str:
        megabytes = self.path.stat().st_size / 1e6
        lines = [f"Wrote {self.path}: {self.n_files:,} files, {megabytes:,.1f} MB."]
        if included := [name for name, is_in in self.data.items() if is_in]:
            lines.append(f"Data files that are included: {', '.join(included)}.")
        if others := [name for name, is_in in self.data.items() if not is_in]:
            lines.append(
                f"Data files that are only listed, with their digests: {first_few(others)}. Nobody "
                "can verify the study without them. If they may be shared, add --data."
            )
        if self.paths:
            lines.append("The study and its store hold these paths, which anyone will see:")
        return "\n".join([*lines, *(f"  in {each}" for each in self.paths), *self.remarks])


def archive(
    folder: Folder, file: Folder, *, data: bool = False, study: Folder | None = None
) -> Archive:
    """Pack a run's study, store and outputs, its packages and a README in a new .zip file.

    Parameters
    ----------
    data
        Include the data files that the study reads. They may be private, so by default they are
        only listed, with their digests.
    study
        The study's file, if it has moved.
    """
    target, store = Path(file), Store(Path(folder))
    if target.suffix.lower() != ".zip":
        raise InputError(f"{target}: the archive's name must end in .zip.")
    if os.path.lexists(target):
        raise InputError(f"{target} exists already. Delete it, or choose another name.")
    if not isinstance(study, str | os.PathLike | None):
        raise InputError("An archive needs the study's file. Give its path as study=.")
    manifest = store.read_manifest()
    if damaged := store.scan().find_damaged():
        raise InputError(f"{damaged[0]} is damaged. Run the study again, which recomputes it.")
    sources = find_sources(store, manifest, find_study_file(manifest, study))
    subject = sources.subject
    _check_unchanged(subject)

    layout = Layout.of(sources, store.folder.parent)
    versions = Workers(subject.blueprint.design.program, Options(), Path(folder)).versions
    listed_data = {layout.place(path): data and path.is_file() for path in sources.data}
    remarks = list(_remarks(sources, versions))
    pins, wheels = requirements(sources.libraries | versions.keys())
    texts = {
        "README.md": instructions.readme(sources, layout, versions, listed_data, remarks),
        "requirements.txt": pins,
        f"{layout.results}/store/manifest.json": _manifest_for(store, layout),
    }
    if packages := instructions.r_packages(versions):
        texts[instructions.R_SCRIPT] = instructions.r_script(packages)
    if present := [path for path in sources.data if path.is_file()]:
        digests = (f"{_sha256(path)}  {layout.place(path)}\n" for path in present)
        texts[instructions.DATA_LIST] = "".join(digests)
    files = {layout.place(path): path for path in [*sources.code, *(present if data else ())]}
    files |= {f"{layout.results}/{name}": Path(folder, name) for name in _of_the_run(store)}
    code = _texts_without_secrets(sources)
    texts |= {layout.place(path): text for path, text in code.items()}
    contents = files | wheels | {name: text.encode() for name, text in texts.items()}
    _write(target, contents)
    return Archive(
        target, len(contents), listed_data, list(paths_held(store, sources.code)), remarks
    )


def _check_unchanged(subject: Subject) -> None:
    if changes := subject.edits or dict.fromkeys(subject.strangers, "its settings changed"):
        method, why = next(iter(changes.items()))
        raise InputError(
            f"The folder's results of \"{method}\" are not this study's: {why} since they were "
            "stored. Undo that, or run the study again; add --keep if the change was harmless."
        )


def _texts_without_secrets(sources: Sources) -> dict[Path, str]:
    """The text of each module that holds an address to notify, with that hidden."""
    modules = (path for path in sources.code if path.suffix.lower() == ".py")
    texts = {str(path): decode_source(path.read_bytes()) for path in modules}
    cleaned = sources_without_addresses(texts)
    return {Path(name): text for name, text in cleaned.items() if text != texts[name]}


def _remarks(sources: Sources, versions: Mapping[str, str]) -> Iterator[str]:
    if moves := describe_moves(sources.subject.records, versions):
        yield f"The packages are those installed now, which have changed since the run: {moves}."
    if sources.subject.lacking:
        yield "The run is unfinished."
    if sources.outside:
        names = first_few([path.name for path in sources.outside])
        yield f"The study reads {names} by an absolute path, which a reader must change."
    if missing := [path.name for path in sources.data if not path.is_file()]:
        yield f"The run read {first_few(missing)}, which was no longer there when this was packed."


def _manifest_for(store: Store, layout: Layout) -> str:
    """As it is, but with the study's file named from its new place."""
    data = json.loads(store.manifest_path.read_bytes())
    data["file"] = posixpath.relpath(layout.study, f"{layout.results}/store")
    return json.dumps(data, separators=(",", ":"))


def _of_the_run(store: Store) -> list[str]:
    folder = store.folder.parent
    paths = [*store.segments, *(path for each in _OF_THE_STORE for path in store.folder.glob(each))]
    names = {path.relative_to(folder).as_posix() for path in paths}
    names |= {RECORD, DRAFT, NEWER_DRAFT}
    names |= {*recorded_outputs(folder, "run"), *recorded_outputs(folder, "solve")}
    return sorted(name for name in names if (folder / name).is_file())


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _write(target: Path, contents: Mapping[str, Path | bytes]) -> None:
    with (
        replacing(target) as partial,
        zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as packed,
    ):
        for name, content in sorted(contents.items()):
            how = zipfile.ZIP_STORED if Path(name).suffix in _PACKED_ALREADY else None
            if isinstance(content, Path):
                packed.write(content, name, how)
            else:
                packed.writestr(name, content, how)
