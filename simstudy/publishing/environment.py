"""The packages that a study needs, in a form that another machine can install.

A package that came from an index is named with its version. Any other, and always simstudy, is
packed as a wheel from its installed files: its name on an index may be a stranger's, and its
address may be a private path or hold a password.
"""

import base64
import hashlib
import io
import re
import tomllib
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from importlib import import_module, metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from simstudy.version import VERSION

WHEELS = "packages"
_FOR_DEVELOPERS = re.compile(r"test|dev|doc|lint|typ|build|bench|example|^all$|complete|maint")
_OF_AN_INSTALLATION = {"RECORD", "INSTALLER", "REQUESTED", "direct_url.json", "uv_cache.json"}
_OUR_SUFFIXES = {".py", ".typed", ".toml", ".R"}
_OUR_DATA_FOLDERS = {"templates", "examples"}


def requirements(libraries: Iterable[str]) -> tuple[str, dict[str, bytes]]:
    """The text of requirements.txt, and the wheels that it names."""
    by_package = metadata.packages_distributions()
    imported = {name for library in libraries for name in by_package.get(library, ())}
    ours = _our_requirements()
    wanted = [*filter(_applies, map(Requirement, ours)), *map(Requirement, imported)]
    # pandas reads a workbook with a package that it asks for only as an extra.
    wanted += [each for name in imported for each in _optional(metadata.distribution(name))]
    wheels, pins = dict([_our_wheel(ours)]), []
    for name, distribution in sorted(_with_dependencies(wanted).items()):
        if _is_from_an_index(distribution):
            pins.append(f"{name}=={distribution.version}")
        else:
            wheels.update([_repacked(distribution)])
    lines = [*(f"./{name}" for name in wheels), *pins]
    return "".join(f"{line}\n" for line in lines), wheels


def _applies(requirement: Requirement, extra: str = "") -> bool:
    return requirement.marker is None or requirement.marker.evaluate({"extra": extra})


def _optional(distribution: metadata.Distribution) -> Iterator[Requirement]:
    for extra in distribution.metadata.get_all("Provides-Extra") or ():
        if not _FOR_DEVELOPERS.search(extra):
            yield Requirement(f"{distribution.name}[{extra}]")


def _with_dependencies(wanted: list[Requirement]) -> dict[str, metadata.Distribution]:
    """Those that are installed."""
    found: dict[str, metadata.Distribution] = {}
    seen: set[tuple[str, str]] = set()
    while wanted:
        requirement = wanted.pop()
        name = canonicalize_name(requirement.name)
        for extra in ("", *requirement.extras):
            if (name, extra) in seen or name == "simstudy":
                continue
            seen.add((name, extra))
            with suppress(metadata.PackageNotFoundError):
                found[name] = metadata.distribution(name)
                own = map(Requirement, found[name].requires or ())
                wanted += [each for each in own if _applies(each, extra)]
    return found


def _is_from_an_index(distribution: metadata.Distribution) -> bool:
    # conda's builds note the folder that they were made in.
    is_condas = (distribution.read_text("INSTALLER") or "").strip() == "conda"
    return is_condas or distribution.read_text("direct_url.json") is None


def _our_requirements() -> list[str]:
    """In a checkout they are its own, which may have grown since it was installed."""
    with suppress(OSError, KeyError, ValueError):
        project = tomllib.loads((_folder_of("simstudy").parent / "pyproject.toml").read_text())
        if project["project"]["name"] == "simstudy":
            return list(project["project"]["dependencies"])
    return [each for each in metadata.requires("simstudy") or () if _applies(Requirement(each))]


def _folder_of(package: str) -> Path:
    return Path(str(import_module(package).__file__)).parent


def _our_wheel(needs: list[str]) -> tuple[str, bytes]:
    """From the files that are running, however they were installed."""
    files = {}
    for package in ("simstudy", "simstudy.conditions"):
        folder = _folder_of(package)
        for path in folder.rglob("*"):
            is_ours = path.suffix in _OUR_SUFFIXES or path.parent.name in _OUR_DATA_FOLDERS
            if is_ours and path.is_file() and not path.name.startswith("."):
                name = Path(*package.split("."), path.relative_to(folder)).as_posix()
                files[name] = path.read_bytes()
    about = ["Metadata-Version: 2.1", "Name: simstudy", f"Version: {VERSION}", "License: MIT"]
    texts = {
        "METADATA": [*about, *(f"Requires-Dist: {each}" for each in needs)],
        "WHEEL": ["Wheel-Version: 1.0", "Root-Is-Purelib: true", "Tag: py3-none-any"],
        "entry_points.txt": ["[console_scripts]", "simstudy = simstudy.__main__:program"],
    }
    with suppress(metadata.PackageNotFoundError):
        licence = metadata.distribution("simstudy").read_text("licenses/LICENSE") or ""
        texts["LICENSE"] = licence.splitlines()
    for name, lines in texts.items():
        files[f"simstudy-{VERSION}.dist-info/{name}"] = "\n".join([*lines, ""]).encode()
    return _wheel(files, "py3-none-any")


def _repacked(distribution: metadata.Distribution) -> tuple[str, bytes]:
    files = {
        path.as_posix(): Path(path.locate()).read_bytes()
        for path in distribution.files or ()
        if path.parts[0] != ".."
        and path.suffix != ".pyc"
        and not path.name.startswith("__editable__")
        and not (path.parent.suffix == ".dist-info" and path.name in _OF_AN_INSTALLATION)
    }
    tags = re.findall(r"^Tag: (\S+)", distribution.read_text("WHEEL") or "", re.MULTILINE)
    return _wheel(files, tags[-1] if tags else "py3-none-any")


def _wheel(files: Mapping[str, bytes], tag: str) -> tuple[str, bytes]:
    about = next(name for name in files if name.endswith(".dist-info/METADATA")).partition("/")[0]
    record = [f'"{name}",sha256={_hash(each)},{len(each)}\n' for name, each in files.items()]
    listing = {f"{about}/RECORD": "".join([*record, f"{about}/RECORD,,\n"]).encode()}
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as wheel:
        for name, content in sorted({**files, **listing}.items()):
            wheel.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return f"{WHEELS}/{about.removesuffix('.dist-info')}-{tag}.whl", packed.getvalue()


def _hash(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
