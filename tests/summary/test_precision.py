import numpy as np
import pytest

from simstudy import InputError, Study, UnfinishedError, measures
from simstudy.summary.formulas import Estimate
from simstudy.summary.precision import Precision
from tests.support import assert_same

pytestmark = pytest.mark.usefixtures("quick")


def rate_study(rates=(0.5, 0.02)):
    study = Study("rates", {"rate": rates}, batch_size=100)
    study.method(lambda rng, batch_size, rate: {"hit": rng.random(batch_size) < rate}, name="m")
    study.method(lambda rate: {"hit": rate}, name="exact")
    study.measure("share", measures.mean("hit"))
    return study


def test_each_condition_gets_what_it_needs():
    summary = rate_study().run(seed=1, out="out", workers=0, mcse={"share": 0.005}).summary
    summary = summary.sel({"method": "m"})
    needed = summary["rate"] * (1 - summary["rate"]) / 0.005**2
    assert (summary["share_mcse"] <= 0.005).all()
    assert (summary["share_n"] < 4 * needed).all()


def test_a_run_is_sized_by_what_where_keeps():
    """The first pilot of 200 has fewer than two replications that count."""
    study = Study("rare", batch_size=200)
    study.step(lambda rng, batch_size: rng.normal(size=batch_size), name="x")
    study.method(lambda x: {"estimate": x, "found": x > 2.7}, name="m")
    study.measure("mean", measures.mean(), where="found")
    results = study.run(seed=1, out="out", workers=0, mcse={"mean": 0.03})
    assert results.summary["mean_mcse"] <= 0.03
    assert results.summary["mean_n"] > 50


def test_the_estimate_is_that_of_a_plain_run_of_the_same_size():
    sized = rate_study([0.3]).run(seed=1, out="a", workers=0, mcse={"share": 0.01})
    count = sized.summary["share_n"].max().item()
    assert_same(sized, rate_study([0.3]).run(count, seed=1, out="b", workers=0))


def test_sizes_do_not_depend_on_history_other_conditions_or_workers():
    rate_study([0.02]).run(77, seed=1, out="a", workers=0)
    alone = rate_study([0.02]).run(seed=1, out="a", workers=0, mcse={"share": 0.004})
    among = rate_study().run(seed=1, out="b", mcse={"share": 0.004})
    assert alone.summary["share"].equals(among.summary["share"].sel(rate=[0.02]))


@pytest.mark.parametrize("rate", [0.001, 0.005])
def test_rare_rates_stay_unbiased_and_meet_their_target(rate):
    """20,000 sized runs, with binomial counts standing in for the replications."""
    rng, n_runs, target = np.random.default_rng(1), 20_000, rate / 3
    seen = {"n": np.zeros(n_runs, int), "events": np.zeros(n_runs, int)}

    def estimate(events, n):
        return Estimate(events / n, np.sqrt(events / n * (1 - events / n) / n), n, n > 0)

    def pilot(sizes):
        seen["events"] += rng.binomial(sizes - seen["n"], rate)
        seen["n"] = sizes
        return {"rate": estimate(seen["events"], sizes)}

    sizes = Precision({"rate": target}, 100, 10**6).size(n_runs, pilot)
    final = estimate(rng.binomial(sizes, rate), sizes)
    assert abs(final.value.mean() - rate) < 3 * final.value.std() / np.sqrt(n_runs)
    assert final.value.std() < target
    assert (final.mcse <= target).mean() > 0.95


def test_a_time_limit_during_sizing_is_not_a_finished_run():
    rate_study().run(200, seed=1, out="out", workers=0)
    with pytest.raises(UnfinishedError):
        rate_study().run(seed=1, out="out", mcse={"share": 0.001}, max_time=1e-6)


def test_bounds_and_refusals(capsys):
    options = {"seed": 1, "out": "out", "workers": 0}
    results = rate_study().run(mcse={"share": 1e-4}, max_replications=300, **options)
    assert results.summary["share_n"].max() == 300
    assert "above 0.0001" in capsys.readouterr().err
    with pytest.raises(InputError, match="shard"):
        rate_study().run(mcse={"share": 0.01}, shard="1/2", **options)
    with pytest.raises(InputError, match='Did you mean "share"'):
        rate_study().run(mcse={"shares": 0.01}, **options)
