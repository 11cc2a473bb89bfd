"""Every ordinary way to draw random numbers is right, or is refused."""

import copy
import functools
import itertools
import os
import random
import time

import numpy as np
import pandas as pd
import pytest
from numpy.random import PCG64, Generator, RandomState, default_rng
from scipy import stats

import simstudy
from simstudy import InputError, Study, measures
from simstudy.design.streams import stream, stream_key
from tests.support import assert_same, cli, write

pytestmark = pytest.mark.usefixtures("quick")


def study_of(method, grid=None, constants=None, **steps):
    study = Study("s", grid, constants=constants)
    for name, step in steps.items():
        study.step(step, name=name)
    study.method(method, name="m")
    return study


def values(study, replications=30, out="out", **options):
    results = study.run(replications, **{"seed": 1, "out": out, "workers": 0} | options)
    assert results.failures.empty
    return results.replications["x"].to_numpy().ravel()


class Model:
    def __init__(self, rng):
        self.rng = rng

    def draw(self):
        return self.rng.random()


HABITS = """
import copy
import random

import numba
import numpy as np
import pandas as pd
from numpy.random import normal
from scipy import stats

import simstudy

np.random.seed(0)
FROZEN = stats.t(3)
study = simstudy.Study("s", constants={"noise": stats.t(3), "sampler": np.random.exponential})

@numba.njit
def compiled():
    return np.random.random() + random.random()

study.step(lambda: stats.gamma(2), name="made_once")
study.step(lambda rng: stats.norm(rng.normal()), name="made_anew")
study.step(lambda rng: np.arange(1000.0) + rng.random(), name="data")
for name, draw in {
    "numpy": lambda rng: {"x": np.random.normal()},
    "imported": lambda rng: {"x": normal()},
    "python": lambda rng: {"x": random.gauss(0, 1)},
    "numba": lambda rng: {"x": compiled()},
    "module": lambda rng: {"x": FROZEN.rvs()},
    "setting": lambda rng, noise: {"x": noise.rvs()},
    "function": lambda rng, sampler: {"x": sampler()},
    "once": lambda rng, made_once: {"x": made_once.rvs()},
    "anew": lambda made_anew: {"x": made_anew.rvs() - made_anew.mean()},
    "copied": lambda rng: {"x": copy.deepcopy(FROZEN).rvs()},
    "pandas": lambda data: {"x": pd.Series(data).sample(5).mean()},
    "unseeded": lambda rng: {"x": np.random.default_rng().normal()},
    "legacy": lambda rng: {"x": np.random.RandomState().normal()},
    "sobol": lambda rng: {"x": stats.qmc.Sobol(1).random(1).item()},
}.items():
    study.method(draw, name=name)
"""


def test_global_and_unseeded_draws_differ_between_replications_and_not_between_runs(quick, capsys):
    study = simstudy.load(write(quick / "s.py", HABITS))
    here = values(study, 40, "here")
    assert len(np.unique(here.round(12))) == len(here) == 14 * 40
    study.run(15, seed=1, out="there", workers=0)
    study.run(40, seed=1, out="there")
    assert_same("here", "there")
    assert "repeat itself" not in capsys.readouterr().err
    assert study.replay(replication=7)["numba"]["x"] == here[3 * 40 + 7]
    assert not np.isin(values(study, 40, "other", seed=2), here).any()


def test_a_t_test_on_a_scipy_distribution_has_its_nominal_size():
    def test(data):
        return {"p": 2 * stats.t.sf(abs(data.mean()) / data.std(ddof=1) * 10**0.5, 9)}

    study = study_of(test, constants={"noise": stats.norm()}, data=lambda rng, noise: noise.rvs(10))
    study.measure("size", measures.rejection_rate())
    size = study.run(1500, seed=1, out="out", workers=0).summary["size"].item()
    assert abs(size - 0.05) < 3 * (0.05 * 0.95 / 1500) ** 0.5


@pytest.mark.parametrize("draw", [np.random.random, random.random])
def test_a_global_draw_in_a_rare_branch_of_a_quick_function(draw):
    study = study_of(lambda rng: {"x": draw() if rng.random() < 0.01 else 0})
    whole = values(study, 2000)
    (drawn,) = whole.nonzero()
    assert 5 < len(drawn) == len(np.unique(whole[drawn]))
    assert [study.replay(replication=k)["m"]["x"] for k in drawn[:5]] == whole[drawn[:5]].tolist()


def test_global_draws_leave_rng_and_the_users_own_generators_alone():
    def method(rng):
        np.random.normal(), random.random()
        np.random.seed(rng.integers(2**32))
        return {"x": np.random.normal() + rng.normal()}

    np.random.seed(3), random.seed(3)
    found = values(study_of(method))
    assert (np.random.random(), random.random()) == (
        RandomState(3).rand(),
        random.Random(3).random(),
    )
    streams = [stream(stream_key(1, "m", "{}"), k) for k in range(30)]
    assert found.tolist() == [RandomState(g.integers(2**32)).normal() + g.normal() for g in streams]


def test_a_fixed_step_may_draw_globally_and_follows_the_seed():
    study = study_of(lambda population: {"x": population})
    study.step(lambda: np.random.normal(), name="population", fixed=True)
    assert values(study)[0] == values(study, out="again")[0] != values(study, seed=2)[0]


def test_dasks_own_draws_never_reach_a_study(monkeypatch):
    def method(rng):
        first = random.random()
        time.sleep(float(os.environ.get("PAUSE", 0)))
        return {"x": first + random.random()}

    here = values(study_of(method), 40)
    monkeypatch.setenv("PAUSE", "0.02")  # Long enough for a heartbeat of the worker.
    assert values(study_of(method), 40, "dask", workers=1).tolist() == here.tolist()


def test_threads_of_someone_elses_cluster_do_not_share_generators():
    from distributed import Client

    def method(rng):
        first = np.random.random()
        time.sleep(0.001)
        return {"x": first + np.random.random()}

    options = {"n_workers": 1, "threads_per_worker": 2, "dashboard_address": None}
    with Client(processes=False, host="127.0.0.1", protocol="tcp://", **options) as client:
        theirs = values(study_of(method), 100, "theirs", workers=None, client=client)
    assert theirs.tolist() == values(study_of(method), 100).tolist()


def seeded(draw):
    np.random.seed(1)
    return draw()


def mean_of(data):
    return {"x": np.mean(data)}


SHARED, SEQUENCE, PYTHON = default_rng(1), np.random.SeedSequence(1), random.Random(1)
ENGINE = stats.qmc.Sobol(1, seed=3)
OBJECT, COUNTER = Model(RandomState(1)), itertools.count()


@functools.cache
def lazy_generator():
    return default_rng(1)


@functools.cache
def cached_population():
    return np.random.normal(size=50)


def shadowing(rng):
    rng = default_rng(42)
    return rng.normal(size=5)


def seeding_one_level(rng, kind):
    return stats.t.rvs(3, size=5, random_state=1) if kind == "t" else rng.normal(size=5)


def with_noise(rng, x):
    np.random.seed(0)
    return x + np.random.normal(size=5)


REFUSED = {
    '"ENGINE" holds': study_of(mean_of, data=lambda rng: ENGINE.random(4)),
    '"SHARED" holds': study_of(lambda rng: {"x": SHARED.normal()}),
    '"SEQUENCE" holds': study_of(lambda rng: {"x": default_rng(SEQUENCE.spawn(1)[0]).normal()}),
    '"PYTHON" holds': study_of(mean_of, data=lambda rng: PYTHON.random()),
    '"OBJECT" holds': study_of(
        lambda data: {"x": data + OBJECT.draw()}, data=lambda rng: rng.random()
    ),
    'step "data".*"SHARED" holds': study_of(mean_of, data=lambda: SHARED.normal()),
    'method "m".*"SHARED"': study_of(lambda rng: {"x": rng.random() < 0.01 and SHARED.normal()}),
    '"lazy_generator" holds': study_of(lambda rng: {"x": lazy_generator().normal()}),
    'inside "model"': study_of(
        lambda rng, model: {"x": model.draw()}, model=lambda: Model(default_rng(7))
    ),
    'inside "own"': study_of(
        mean_of, None, {"own": default_rng(1)}, data=lambda rng, own: own.normal()
    ),
    'inside "sampler"': study_of(
        mean_of, {"sampler": {"own": default_rng(1).normal}}, data=lambda rng, sampler: sampler()
    ),
    "cached function .cached_population": study_of(
        lambda rng: {"x": rng.choice(cached_population())}
    ),
    "NumPy's global.*`rng`": study_of(lambda: {"x": np.random.random() < 1e-9}),
    "Python's.*fixed=True": study_of(mean_of, data=lambda: random.random() < 1e-9),
    "no seed.*`rng`": study_of(lambda: {"x": default_rng().random() < 1e-9}),
    'step "data" seeds itself, so': study_of(mean_of, data=lambda rng: seeded(np.random.normal)),
    'method "m" seeds itself, so': study_of(lambda rng: {"x": Generator(PCG64(1)).normal()}),
    '"data" seeds itself, so it': study_of(mean_of, data=shadowing),
    '"data" seeds itself, so it draws': study_of(
        mean_of, data=lambda rng: random.Random(1).random()
    ),
    "seeds itself, so it draws the": study_of(
        mean_of, {"kind": ["z", "t"]}, data=seeding_one_level
    ),
    "so it draws the same": study_of(mean_of, x=lambda rng: rng.random(), data=with_noise),
    "from a counter": study_of(mean_of, data=lambda rng: default_rng(next(COUNTER)).normal()),
    "nothing else in the study is random": study_of(mean_of, data=lambda: seeded(np.random.normal)),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_put_right_is_refused_by_name(message):
    with pytest.raises(InputError, match=message):
        values(REFUSED[message], 1000)


def test_a_worker_refuses_too(quick):
    text = """
        import numpy as np
        import simstudy

        generator = np.random.default_rng(1)
        study = simstudy.Study("s")
        study.method(lambda rng: {"x": generator.normal()}, name="m")
    """
    with pytest.raises(InputError, match='"generator" holds'):
        simstudy.load(write(quick / "s.py", text)).run(workers=1)


class Bootstrap:
    def __init__(self, seed):
        self.seed = seed

    def se(self, data):
        return default_rng(self.seed).choice(data, (20, len(data))).mean(axis=1).std()


def normal(rng):
    return rng.normal(size=5)


def reseeding(rng):
    OBJECT.rng.seed(rng.integers(2**32))
    return OBJECT.draw()


@functools.cache
def cached_design():
    return seeded(lambda: np.random.normal(size=5))


def plus_noise(rng, design):
    return {"x": np.sum(design) + rng.normal()}


def by_kind(rng, kind):
    return default_rng(0).normal(size=5) if kind == "fixed" else rng.normal(size=5)


CORRECT = {
    "a design from a generator": study_of(plus_noise, design=lambda: default_rng(0).normal(size=5)),
    "a design from a global seed": study_of(plus_noise, design=lambda: seeded(np.random.normal)),
    "a design from random_state": study_of(
        plus_noise, design=lambda: stats.t.rvs(3, random_state=0)
    ),
    "a design from a constant": study_of(
        plus_noise, None, {"g": default_rng(0)}, design=lambda g: g.normal()
    ),
    "a design at some levels": study_of(plus_noise, {"kind": ["fixed", "random"]}, design=by_kind),
    "a design in the step": study_of(lambda rng: {"x": default_rng(0).normal() + rng.normal()}),
    "a cached design": study_of(lambda rng: plus_noise(rng, cached_design())),
    "an estimator's seed": study_of(
        lambda data, b: {"x": b.se(data)}, None, {"b": Bootstrap(1)}, data=normal
    ),
    "an estimator's generator": study_of(
        lambda data, b: {"x": b.se(data)},
        None,
        {"b": Bootstrap(RandomState(1)._bit_generator)},
        data=normal,
    ),
    "an estimator's global seed": study_of(
        lambda rng, data: {"x": seeded(lambda: np.random.choice(data))}, data=normal
    ),
    "an estimator as a step": study_of(mean_of, x=normal, data=lambda x: Bootstrap(1).se(x)),
    "an object made from rng": study_of(
        lambda model: {"x": model.draw()}, model=lambda rng: Model(rng)
    ),
    "a seed from rng": study_of(lambda rng: {"x": default_rng(rng.integers(2**32)).normal()}),
    "a child of rng": study_of(lambda rng: {"x": rng.spawn(1)[0].normal()}),
    "a copy of rng": study_of(lambda rng: {"x": copy.deepcopy(rng).normal()}),
    "a generator seeded from rng": study_of(mean_of, data=reseeding),
    "a generator that is not used": study_of(lambda rng: {"x": rng.normal() + bool(SHARED)}),
    "a sample": study_of(
        lambda data: {"x": pd.Series(data).sample(2, random_state=0).sum()}, data=normal
    ),
}


@pytest.mark.parametrize("name", CORRECT)
def test_no_correct_study_is_refused(name):
    found = values(CORRECT[name])
    assert len(np.unique(found)) == len(found)
    values(CORRECT[name], 11, "parts")
    assert values(CORRECT[name], 30, "parts").tolist() == found.tolist()


@pytest.mark.parametrize(
    "data",
    [
        lambda rng, x: seeded(np.random.normal) + rng.random(),
        lambda x: x + stats.norm.rvs(size=5, random_state=42),
    ],
)
def test_a_step_that_is_partly_seeded_may_be_meant_and_is_named(data, capsys):
    values(study_of(mean_of, x=normal, data=data))
    assert 'step "data" draws from a seed of its own' in capsys.readouterr().err
    assert "seed of its own" in simstudy.open("out").provenance[-1]["remarks"][0]
    values(CORRECT["a seed from rng"], out="sound")
    assert "Warning" not in capsys.readouterr().err


def test_a_library_may_draw_a_seed_that_it_has_no_use_for(quick):
    write(quick / "site-packages" / "svm.py", "import numpy\nfit = lambda: numpy.random.rand() * 0")
    text = """
        import sys
        sys.path.insert(0, "site-packages")
        import simstudy, svm

        study = simstudy.Study("s")
        study.step(lambda: svm.fit(), name="model")
        study.method(lambda rng, model: {"x": rng.random() + model}, name="m")
    """
    assert len(set(values(simstudy.load(write(quick / "s.py", text))))) == 30


def test_one_data_set_from_a_seed_is_a_study_of_one_replication():
    study = study_of(mean_of, data=lambda: seeded(np.random.normal))
    assert values(study, 1).tolist() == [RandomState(1).normal()]


WITH_A_SET = """
    import simstudy

    NAMES = {f"name {k}" for k in range(30)}
    study = simstudy.Study("s", seed=1)

    @study.method
    def m(rng):
        drawn = {name: rng.normal() for name in NAMES}
        more = {name: rng.normal() for name in {"a", "b", "c", "d", "e", "f", "g", "h"}}
        return {"x": drawn["name 0"] + more["a"] * sum(k * drawn[f"name {k}"] for k in range(30))}
"""


def test_iterating_over_a_set_gives_the_same_numbers_in_this_process(quick, capsys):
    study = simstudy.load(write(quick / "s.py", WITH_A_SET))
    here = values(study, out="here")
    assert "runs in a child process" in capsys.readouterr().err
    cli("run", "s.py", "--replications", 30, "--out", "there", "--workers", 0)
    assert_same("here", "there")
    capsys.readouterr()
    assert study.replay(replication=3)["m"]["x"] != here[3]
    assert "does not give the stored numbers" in capsys.readouterr().err
