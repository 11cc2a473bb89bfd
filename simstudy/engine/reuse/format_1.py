"""Tell whether a study was edited since it stored rows in format 1.

That format has no outlines, and its fingerprints cover simstudy's numerics as well.
"""

import platform
from pathlib import Path

from simstudy.design.cells import Design, Job
from simstudy.design.digest import digest
from simstudy.design.fingerprint.reach import OUR_FOLDER, is_numerics
from simstudy.design.fingerprint.source import portable_text
from simstudy.design.program import Program
from simstudy.store.provenance import RunRecord

# Bundled studies by the digest of their text in 0.1.0, each with a step that has since gained a
# setting whose default changes nothing. That is no edit of the user's, and replays still check it.
_EXTENDED_STEPS = {"361c0cc2e05a40c0": "responses"}  # subscores, by guessing


def seems_unedited(design: Design, job: Job, old: str, record: RunRecord) -> bool:
    """Of a job whose rows have the fingerprint `old`, and the run that knew that code."""
    program, method = design.program, job.cell.method
    old_code, _, old_content = old.rpartition("-")
    old_parts, parts = record.code[f"{method} {old_code}"], program.exact.code_parts(method)
    if not old_code.endswith(program.code_digest(old_parts)):
        return False  # NumPy is told to raise other errors.
    extended = _extended_steps(program, record)
    changed = [
        part
        for part, value in parts.items()
        if old_parts.get(part) != value and part.partition(": ")[0] not in extended.values()
    ]
    same_content = job.cell.fingerprint.endswith(old_content)
    if not changed and same_content:
        return True
    for file, text in program.sources.items():
        old_text = record.source.get(Path(file).name, "")
        if file not in extended and portable_text(text) != portable_text(old_text):
            return False
    # With the same text, a value may still have changed, such as a table read from a file.
    renumbered = any(f"{part} (2)" in old_parts.keys() - parts.keys() for part in parts)
    old_python = tuple(record.versions["python"].split(".")[:2])
    if renumbered or old_python != platform.python_version_tuple()[:2]:
        return True
    if not all(_is_vague(program, part) for part in changed):
        return False
    return same_content or _has_vague_setting(design, job)


def _extended_steps(program: Program, record: RunRecord) -> dict[str, str]:
    """For each of our own files that the study reaches, the step that 0.1.0 had narrower."""
    ours = [file for file in program.sources if file.startswith(OUR_FOLDER)]
    digests = {file: digest(record.source.get(Path(file).name, "")) for file in ours}
    return {file: _EXTENDED_STEPS[old] for file, old in digests.items() if old in _EXTENDED_STEPS}


def _is_vague(program: Program, part: str) -> bool:
    step, _, label = part.partition(": ")
    vague = program.in_outline.steps[step].vague
    return ("" if label.startswith("the declaration of") else label) in vague


def _has_vague_setting(design: Design, job: Job) -> bool:
    for setting in design.read_by(job.cell.method, job.position):
        _, outline = design.program.in_outline.of_setting(setting)
        if setting.detail:
            return True
        if outline and (outline.vague or any(map(is_numerics, outline.modules))):
            return True
    return False
