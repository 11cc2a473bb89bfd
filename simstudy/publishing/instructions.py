"""The README of an archive, and the script that installs its R packages."""

import json
import platform
import shlex
from collections.abc import Mapping, Sequence
from posixpath import relpath

from simstudy.publishing.layout import Layout, Sources
from simstudy.publishing.subject import Subject

R_SCRIPT, DATA_LIST = "install-packages.R", "data-files.sha256"
_R_PACKAGE = "R package "


def readme(
    sources: Sources,
    layout: Layout,
    versions: Mapping[str, str],
    data: Mapping[str, bool],
    remarks: Sequence[str],
) -> str:
    """`data` says of each data file whether it is included."""
    manifest = sources.subject.manifest
    python = ".".join(platform.python_version_tuple()[:2])
    results, study = (relpath(each, layout.working) for each in (layout.results, layout.study))
    if sources.is_first:
        anew = [["simstudy", *_rerun(sources.subject, study), "--out", "rerun"]]
    else:  # Only the script itself reaches the study.
        anew = [["mv", results, "packed"], ["python", study]]
    lines = [
        f"# {manifest.name}",
        "",
        f"A Monte Carlo simulation study with its results. {_design(sources.subject)} The study is "
        f"`{layout.study}`, with its results in `{layout.results}`.",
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
        f"cd {shlex.quote(layout.working)}",
        f"simstudy verify {shlex.quote(results)}",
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
        *map(shlex.join, anew),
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


def _design(subject: Subject) -> str:
    """What was run or searched, in a few sentences."""
    manifest, overview = subject.manifest, subject.manifest.overview()
    size = f"Conditions: {overview['Conditions']}. Replications: {overview['Replications']}."
    if asked := subject.search:
        n_conditions = len({tuple(at[:-1]) for at in manifest.conditions.positions.tolist()})
        size = (
            f"It is a search for the {asked.setting} at which {asked.measure} is {asked.target:g}. "
            f"Conditions: {n_conditions:,}. Points that the search tried, each a condition at one "
            f"value of {asked.setting}: {overview['Conditions']}. Replications at a point: "
            f"{overview['Replications']}."
        )
    return f"{size} Methods: {overview['Methods']}. Seed: {manifest.seed}."


def _rerun(subject: Subject, study: str) -> list[str]:
    """The words of the command that gives the folder's results."""
    manifest = subject.manifest
    if asked := subject.search:
        low, high, unit = asked.axis
        ends = [int(end) if unit else end for end in (low, high)]
        words = ["solve", study, asked.setting, "--between", *ends, "--tolerance", asked.tolerance]
        words += ["--target", f"{asked.measure}={asked.target}"]
        words += ["--max-replications", asked.max_replications]
        words += ["--multiple-of", int(unit)] if unit > 1 else []
    elif precision := manifest.about.get("precision"):
        words = ["run", study, *(f"--mcse={k}={aim}" for k, aim in precision["targets"].items())]
        words += ["--min-replications", precision["minimum"]]
        words += ["--max-replications", precision["maximum"]]
    else:
        words = ["run", study, "--replications", manifest.replications.max()]
    return list(map(str, [*words, "--seed", manifest.seed]))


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
