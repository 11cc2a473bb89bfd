"""The README of an archive, and the script that installs its R packages."""

import json
import platform
import shlex
from collections.abc import Mapping, Sequence
from posixpath import relpath
from typing import NamedTuple

from simstudy.store.manifest import Manifest

R_SCRIPT, DATA_LIST = "install-packages.R", "data-files.sha256"
_R_PACKAGE = "R package "


class Places(NamedTuple):
    """Within the archive: where commands are run, the results, and the study's file."""

    working: str
    results: str
    study: str


def readme(
    manifest: Manifest,
    places: Places,
    versions: Mapping[str, str],
    data: Mapping[str, bool],
    remarks: Sequence[str],
    rerun: str | None,
) -> str:
    """`data` says of each data file whether it is included.

    `rerun` is a command with options, or None where only the script itself reaches the study.
    """

    def from_working(place: str) -> str:
        return shlex.quote(relpath(place, places.working))

    python = ".".join(platform.python_version_tuple()[:2])
    if rerun is None:
        anew = [f"mv {from_working(places.results)} packed", f"python {from_working(places.study)}"]
    else:
        command, _, options = rerun.partition(" ")
        anew = [f"simstudy {command} {from_working(places.study)} {options} --out rerun"]
    overview = manifest.overview()
    lines = [
        f"# {manifest.name}",
        "",
        f"A Monte Carlo simulation study with its results. Conditions: {overview['Conditions']}. "
        f"Replications: {overview['Replications']}. Methods: {overview['Methods']}. Seed: "
        f"{manifest.seed}. The study is `{places.study}`, with its results in `{places.results}`.",
        "",
        "## Rebuild the environment and verify",
        "",
        f"It was packed with Python {platform.python_version()} on {platform.system()} "
        f"{platform.machine()}. In this folder:",
        "",
        "```sh",
        f"python{python} -m venv env",
        ". env/bin/activate",
        "python -m pip install -r requirements.txt",
        *([f"Rscript {R_SCRIPT}"] if r_packages(versions) else []),
        f"cd {shlex.quote(places.working)}",
        f"simstudy verify {from_working(places.results)}",
        "```",
        "",
        f"On Windows, begin with `py -{python} -m venv env` and `env\\Scripts\\activate`. simstudy "
        "itself is installed from `packages/`. Do not install it by name: on a public index, that "
        "name may belong to someone else.",
        "",
        "The last command runs the study's code. It recomputes a sample of the replications, the "
        "summary and the tables, and says whether they agree. `--sample N` checks more. To compute "
        "everything anew:",
        "",
        "```sh",
        *anew,
        "```",
    ]
    if "R" in versions:
        named = "".join(f", {name} {each}" for name, each in r_packages(versions).items())
        lines += [
            "",
            "## R",
            "",
            f"The study needs `Rscript` on the PATH: R {versions['R']}{named}.",
        ]
    if data:
        lines += ["", "## Data", ""]
        for name, is_included in data.items():
            state = "included" if is_included else "NOT included; ask the author, and put it there"
            lines.append(f"- `{name}`: {state}.")
        lines += ["", f"`sha256sum -c {DATA_LIST}` checks them against their digests."]
    if remarks:
        lines += ["", "## Remarks", "", *(f"- {each}" for each in remarks)]
    return "\n".join([*lines, ""])


def r_packages(versions: Mapping[str, str]) -> dict[str, str]:
    named = {name: each for name, each in versions.items() if name.startswith(_R_PACKAGE)}
    return {name.removeprefix(_R_PACKAGE): each for name, each in named.items()}


def r_script(packages: Mapping[str, str]) -> str:
    pairs = ",\n".join(f"  {json.dumps(k)} = {json.dumps(v)}" for k, v in packages.items())
    return f"""\
# Installs the study's R packages from CRAN, in the versions that it used.
wanted <- c(
{pairs}
)
if (identical(getOption("repos")[["CRAN"]], "@CRAN@")) options(repos = "https://cloud.r-project.org")
for (name in names(wanted)) {{
  if (!nzchar(system.file(package = name)) || packageVersion(name) != wanted[[name]]) {{
    if (!requireNamespace("remotes", quietly = TRUE)) install.packages("remotes")
    remotes::install_version(name, wanted[[name]], upgrade = "never")
  }}
}}
"""
