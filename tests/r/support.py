from pathlib import Path

from simstudy import Study, r
from tests.support import write


def study_of(script, steps=(), methods=(), grid=None, **options):
    path = write(Path("model.R"), script)
    study = Study("r", grid)
    for name in steps:
        study.step(r.function(path, name, **options))
    for name in methods:
        study.method(r.function(path, name))
    return study


def values(results, output, method):
    return results.replications[output].sel({"method": method}).to_numpy()
