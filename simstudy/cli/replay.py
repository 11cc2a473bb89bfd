"""`simstudy replay`."""

from pathlib import Path

from simstudy.errors import InputError


def replay(
    folder: Path,
    condition: str | None = None,
    /,
    *,
    replication: int | None = None,
    method: str | None = None,
    debug: bool = False,
    study: str | None = None,
) -> None:
    """Run one replication again with the same data, and print every step's value.

    It runs the study that the folder names, so use it only on one that you trust.

    Parameters
    ----------
    folder
        A run's folder.
    condition
        Such as "n=100, model=probit". With no condition or replication, the first failure.
    replication
        Numbered from 0.
    method
        Run only this method and its steps.
    debug
        Open the debugger where it fails, or else at the start of the method. For an R function,
        write replay.RData, from which to make that call in an R console.
    study
        The study's file, if it has moved.
    """
    import traceback

    import simstudy
    from simstudy.design.foreign import ForeignError
    from simstudy.engine.worker.notes import users_frames

    results = simstudy.open(folder)
    file = study or results.study_file
    if file is None or not (study or Path(file).is_file()):
        cause = f"The study's file is no longer at {file}" if file else "The run had no study file"
        raise InputError(f"{cause}. Give it with --study, or use study.replay(...) in Python.")
    print(f"The study is {file}.")
    chosen: str | dict[str, object] | None = condition
    if condition is None and replication is None:
        if (failure := results.first_failure(method)) is None:
            raise InputError('Nothing failed. Choose what to replay: "n=100" --replication 7.')
        chosen, replication = failure.condition, failure.replication
        print(f"The first failure: {failure.method} at {chosen}, replication {replication}.")
    loaded = simstudy.load(file)
    values = loaded.replay(chosen, replication or 0, method=method, out=folder, debug=debug)
    for name, value in values.items():
        if isinstance(value, ForeignError):
            print(f"{name} raised:\n{value.traceback or value}")
        elif isinstance(value, BaseException):
            lines = traceback.format_exception(type(value), value, users_frames(value))
            print(f"{name} raised:\n{''.join(lines)}")
        else:
            print(f"{name} = {value!r}")
