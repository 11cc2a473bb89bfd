from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import simstudy
from simstudy import InputError, measures
from simstudy.cli import main
from simstudy.consistency import analytic_classes
from simstudy.irt import Items
from simstudy.solving.solved import Solved
from tests.support import n_computed, write

pytestmark = pytest.mark.usefixtures("here")
Z = special.ndtri(0.95) + special.ndtri(0.8)


@pytest.fixture
def no_files(monkeypatch):
    monkeypatch.setattr(Solved, "save", lambda *_: None)


def z_study(grid=None, methods=("whole", "half"), **options):
    """One-sided z-tests, with 80% power at n = (Z / effect) ** 2, or twice that."""
    grid = {"n": [10, 20], "effect": [0.25, 0.5]} if grid is None else grid
    study = simstudy.Study("z", grid, batch_size=500, **options)

    @study.step
    def noise(rng, batch_size, n):
        return rng.normal(size=batch_size)

    def test(noise, n, effect, share):
        size = n * share
        return {"p": special.ndtr(-noise - effect * size**0.5), "mean": effect + noise / size**0.5}

    for name in methods:
        study.method(test, name=name, bind={"share": {"whole": 1, "half": 0.5}[name]})
    study.measure("power", measures.rejection_rate("p", alpha=0.05))
    study.measure("rmse", measures.rmse("mean"), truth="effect")
    return study


def solve(study, setting="n", **options):
    usual = {"between": (4, 1000), "measure": "power", "target": 0.8}
    return study.solve(setting, **usual | {"seed": 1, "out": "out", "workers": 0} | options)


def test_every_condition_and_method_is_solved_and_written():
    solved = solve(z_study())
    truth = np.outer((Z / np.array([0.25, 0.5])) ** 2, [1, 2])
    solution = solved.solution
    assert solution["crossing"].dims == ("effect", "method")
    np.testing.assert_allclose(solution["crossing"], truth, rtol=0.035)
    assert ((solution["high"] - solution["low"]) / 2 <= 0.02 * solution["crossing"]).all()
    assert (solution["value"] == np.ceil(solution["crossing"])).all()

    saved = pd.read_csv("out/solution.csv")
    assert " ".join(saved) == "effect method crossing low high value n_replications status n_failed"
    assert set(saved["status"]) == {"solved"}
    points = pd.read_csv("out/points.csv").groupby(["effect", "method"], sort=False)
    assert points["n_replications"].sum().tolist() == saved["n_replications"].tolist()
    assert "data:image/png" in Path("out/solution.html").read_text(encoding="utf-8")
    assert simstudy.open("out").finished


@pytest.mark.usefixtures("no_files")
class TestSolving:
    def test_it_resumes_and_a_tighter_tolerance_reuses_everything(self, capsys):
        study = z_study({"n": [7], "effect": [0.5]})
        loose = solve(study, tolerance=0.1)
        first = n_computed(capsys.readouterr().err)
        pd.testing.assert_frame_equal(solve(study, tolerance=0.1).frame, loose.frame)
        assert n_computed(capsys.readouterr().err) == 0
        tight = solve(study, tolerance=0.04)
        second = n_computed(capsys.readouterr().err)
        pd.testing.assert_frame_equal(solve(study, tolerance=0.04, out="fresh").frame, tight.frame)
        assert first + second == n_computed(capsys.readouterr().err) > first

    def test_an_answer_depends_on_neither_the_workers_nor_the_rest_of_the_study(self):
        study = z_study({"n": [7], "effect": [0.5]}, ["half"])
        alone = solve(study, tolerance=0.1, out="alone").frame
        among = solve(z_study(), tolerance=0.1, workers=2).frame
        pd.testing.assert_frame_equal(among.tail(1).reset_index(drop=True), alone)

    def test_a_method_is_not_run_at_the_crossing_of_another(self, capsys):
        study = z_study({"n": [7], "effect": [0.5]})
        study.batch_size = 20
        used = solve(study, tolerance=0.04).frame["n_replications"].sum()
        assert used <= n_computed(capsys.readouterr().err) < 1.4 * used

    def test_a_falling_measure(self):
        solution = solve(z_study(), measure="rmse", target=0.1).solution
        np.testing.assert_allclose(solution["crossing"], [[100, 200]] * 2, rtol=0.035)
        assert (solution["value"] == np.ceil(solution["crossing"])).all()

    def test_a_real_setting_even_if_its_ends_are_typed_whole(self):
        study = z_study({"n": [25]}, ["whole"], constants={"effect": 0.3})
        row = solve(study, "effect", between=(0, 2)).frame.iloc[0]
        assert row["value"] == row["crossing"] == pytest.approx(Z / 5, rel=0.035)

    def test_power_that_falls_is_met_by_the_smaller_whole_number(self):
        study = simstudy.Study("many", batch_size=500)

        @study.method
        def bonferroni(rng, batch_size, n_tests=1):
            return {"p": n_tests * special.ndtr(-rng.normal(3.5, size=batch_size))}

        study.measure("power", measures.rejection_rate("p", alpha=0.05))
        row = solve(study, "n_tests", between=(1, 200)).frame.iloc[0]
        assert row["crossing"] == pytest.approx(0.05 / special.ndtr(0.8416 - 3.5), rel=0.035)
        assert row["value"] == np.floor(row["crossing"])

    def test_an_exact_measure_with_several_elements(self):
        study = simstudy.Study("exact", cases=[{"n": 1, "sd": 1.0}, {"n": 2, "sd": 3.0}])

        @study.method(dims={"se": "part"}, coords={"part": ["a", "b"]})
        def formula(n, sd):
            return {"se": sd * np.array([1, 2]) / n**0.5}

        study.measure("se", measures.mean("se"))
        solution = solve(study, measure="se", target=0.21, between=(1, 5000)).solution
        assert solution["value"].dims == ("condition", "method", "part")
        expected = np.ceil((np.outer([1, 3], [1, 2]) / 0.21) ** 2)
        np.testing.assert_array_equal(solution["value"][:, 0], expected)

    def test_failures_are_counted_and_values_that_always_fail_are_avoided(self):
        study = simstudy.Study("failing", {"n": [50]})

        @study.method
        def test(rng, n):
            if n < 20 or rng.random() < 0.2:
                raise ValueError("singular")
            return {"p": special.ndtr(-rng.normal() - 0.5 * n**0.5)}

        study.measure("power", measures.rejection_rate("p", alpha=0.05))
        solved = solve(study, tolerance=0.05)
        row = solved.frame.iloc[0]
        assert row["crossing"] == pytest.approx((Z / 0.5) ** 2, rel=0.08)
        assert 0.18 < row["n_failed"] / row["n_replications"] < 0.3
        assert "failed" in solved.remarks[0]

    def test_multiples_and_exclusions_limit_what_is_tried(self):
        study = z_study(exclude=lambda n: n < 12)
        solved = solve(study, multiple_of=4, methods="whole")
        points = solved.points[solved.points["n_replications"] > 0]
        assert (points["n"] % 4 == 0).all()
        assert points["n"].min() >= 12
        assert solved.frame["value"].tolist() in ([100, 28], [104, 28])

    def test_a_range_that_is_too_short_has_no_solution(self):
        frame = solve(z_study(), between=(35, 150)).frame
        assert frame["status"].tolist() == ["solved", "above range", "below range", "solved"]
        assert frame.iloc[1:3][["crossing", "value"]].isna().all(axis=None)

    def test_the_folder_of_a_run_goes_on_showing_that_run(self):
        before = z_study().run(500, seed=1, out="out", workers=0).summary
        solve(z_study(), tolerance=0.2)
        assert simstudy.open("out").summary.equals(before)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"setting": "m"}, 'no setting "m"'),
        ({"measure": "pwer"}, 'Did you mean "power"'),
        ({"target": 80}, "is a rate"),
        ({"between": (10, 10)}, "no width"),
        ({"between": 10}, "two ends"),
        ({"between": (0, 1)}, "write the ends as 0.0 and 1.0"),
        ({"between": (1, float("inf"))}, "Each end"),
        ({"tolerance": 2}, "tolerance"),
        ({"replications": 100}, "tolerance chooses"),
        ({"wokers": 2}, 'Did you mean "workers"'),
    ],
)
def test_a_mistake_is_named_and_leaves_no_folder(options, message):
    with pytest.raises(InputError, match=message):
        solve(z_study(), **options)
    assert not Path("out").exists()


def test_the_command_takes_a_script_that_solves(capsys):
    write(
        Path("shift.py"),
        """
        import simstudy

        study = simstudy.Study("shift", batch_size=200)

        @study.method
        def draw(rng, batch_size, mu=0.0):
            return {"x": rng.normal(mu, size=batch_size)}

        study.measure("mean", simstudy.measures.mean("x"))
        study.solve("mu", between=(0, 1), measure="mean", target=0.5, seed=4)
        raise SystemExit("never reached")
        """,
    )
    command = "solve shift.py mu --between -5.0 1 --target mean=-2 --workers 0"
    assert main(command.split()) == 0
    assert "Where mean reaches -2" in capsys.readouterr().err
    row = pd.read_csv("results/shift_mu/solution.csv").iloc[0]
    assert row["crossing"] == pytest.approx(-2, abs=0.07)


def test_the_committed_draws_agree_with_the_binomial_distribution():
    table = pd.read_csv(Path(__file__).parents[2] / "results/draws_n_draws/solution.csv")
    designs = {2: ([0.0], 3), 5: ([-1.5, -0.5, 0.5, 1.5], 12)}
    covered = []
    for row in table.itertuples():
        thresholds, cut = designs[row.n_categories]
        items = Items.from_loadings(np.linspace(0.3, 0.7, row.n_items), thresholds)
        positive = analytic_classes(items, np.linspace(-2, 2, 41), cut)[:, -1]

        def largest_sd(n, positive=positive):
            share = np.arange(n + 1) / n
            weights = stats.binom.pmf(np.arange(n + 1), n, positive[:, None])
            estimates = share**2 + (1 - share) ** 2
            return np.sqrt(weights @ estimates**2 - (weights @ estimates) ** 2 + 1e-15).max()

        covered.append(largest_sd(int(row.low)) > 0.025 > largest_sd(int(row.high) + 1))
    assert len(covered) == 22
    assert sum(covered) >= 19


@pytest.mark.usefixtures("no_files")
class TestAwkwardStudies:
    def test_a_crossing_is_not_placed_where_there_are_no_values(self):
        study = simstudy.Study("gaps", batch_size=500)

        @study.method
        def test(rng, batch_size, n=10):
            p = special.ndtr(-rng.normal(0.5 * n**0.5, size=batch_size))
            return {"p": p * np.nan if n < 40 else p}

        study.measure("power", measures.rejection_rate())
        solved = solve(study, between=(4, 500), tolerance=0.1, max_replications=20_000)
        assert solved.frame["status"].tolist() == [""]
        assert "the crossing may lie there" in solved.remarks[0]
        assert "gave no value" in solved.remarks[1]

    def test_a_method_is_the_truth_and_only_rounding_varies(self):
        study = z_study({"n": [10], "effect": [0.5]}, methods=["whole"])
        study.method(lambda whole, n: {"mean": whole["mean"] - 5 / n}, name="shrunk")
        study.measure("gap", measures.bias("mean"), truth="whole.mean")
        frame = solve(study, measure="gap", target=-0.11).frame.set_index("method")
        assert frame.loc["shrunk", "value"] == 46
        assert frame.loc["shrunk", "crossing"] == pytest.approx(5 / 0.11, abs=0.01)

    @pytest.mark.parametrize("output", ["p", "rejects", "exact"])
    def test_the_power_of_an_exact_test_is_not_monotone(self, output):
        """It reaches 0.8 at n = 158, and is below that again as late as 168."""
        study = simstudy.Study("binomial", batch_size=None if output == "exact" else 2000)

        def simulated(rng, batch_size, n=10):
            p = stats.binom.sf(np.arange(n + 1) - 1, n, 0.5)[rng.binomial(n, 0.6, batch_size)]
            return {"p": p, "rejects": p < 0.05}

        def exact(n=10):
            return {"exact": stats.binom.sf(stats.binom.isf(0.05, n, 0.5), n, 0.6)}

        study.method(exact if output == "exact" else simulated)
        study.measure(
            "power", measures.rejection_rate() if output == "p" else measures.mean(output)
        )
        solved = solve(study, tolerance=0.04)
        assert solved.frame["status"].tolist() == ["not monotone"]
        assert solved.frame["value"].isna().all()

    def test_the_teeth_of_one_element_leave_the_other_alone(self):
        study = simstudy.Study("both", batch_size=2000)

        @study.method(dims={"p": "test"}, coords={"test": ["z", "sign"]})
        def tests(rng, batch_size, n=10):
            z = special.ndtr(-rng.normal(0.2 * n**0.5, size=batch_size))
            sign = stats.binom.sf(np.arange(n + 1) - 1, n, 0.5)[rng.binomial(n, 0.6, batch_size)]
            return {"p": np.column_stack([z, sign])}

        study.measure("power", measures.rejection_rate())
        frame = solve(study, tolerance=0.04).frame
        assert frame["status"].tolist() == ["solved", "not monotone"]
        assert frame["crossing"][0] == pytest.approx((Z / 0.2) ** 2, rel=0.06)

    def test_a_stretch_at_the_target_lies_in_the_interval(self):
        study = simstudy.Study("groups")
        study.method(lambda n=10: {"estimate": n // 20}, name="count")
        study.measure("groups", measures.mean())
        row = solve(study, measure="groups", target=3).frame.iloc[0]
        assert row[["low", "value", "high"]].tolist() == [59, 60, 80]

    def test_words_among_numbers_get_a_remark(self, capsys):
        study = simstudy.Study("words")

        @study.method
        def test(rng, n=10):
            p = special.ndtr(-rng.normal(0.5 * n**0.5))
            return {"p": "NA" if rng.random() < 0.02 else p}

        study.measure("power", measures.rejection_rate())
        solved = solve(study, tolerance=0.2)
        n_used = solved.frame["n_replications"].item()
        assert f"of its {n_used:,} values" in solved.remarks[0]
        assert 'gives text, such as "NA"' in capsys.readouterr().err

    def test_a_reference_gets_no_row(self):
        study = z_study({"n": [10], "effect": [0.5]})
        loss = measures.difference(measures.rmse("mean", truth="effect"), reference="whole")
        study.measure("loss", loss)
        frame = solve(study, measure="loss", target=0.05, tolerance=0.1).frame
        assert frame["method"].tolist() == ["half"]
        assert frame["crossing"][0] == pytest.approx(((2**0.5 - 1) / 0.05) ** 2, rel=0.15)

    def test_a_condition_that_is_excluded_at_its_own_levels_is_solved(self):
        study = z_study(methods=["whole"], exclude=lambda n, effect: effect < 0.3 and n < 50)
        frame = solve(study, tolerance=0.1).frame
        assert frame["crossing"].tolist() == pytest.approx((Z / np.array([0.25, 0.5])) ** 2, 0.15)

    def test_an_edit_is_announced_once(self, capsys):
        for share in (1, 2):
            study = z_study({"n": [10], "effect": [0.5]}, methods=[])
            study.method(
                lambda noise, n, share: {"p": special.ndtr(-noise - (share * n / 4) ** 0.5)},
                name="test",
                bind={"share": share},
            )
            study.method(lambda noise, effect: {"mean": noise + effect}, name="other")
            solve(study, tolerance=0.05)
        assert capsys.readouterr().err.count('Recomputing "test"') == 1

    def test_redo_cannot_name_the_setting(self):
        with pytest.raises(InputError, match='cannot choose by "n"'):
            solve(z_study(), redo="n=32")


FAILING = """
import simstudy
from scipy import special

study = simstudy.Study("z", {grid}, seed=1, batch_size=100)

@study.method
def z(rng, batch_size, effect, n=20):
    if n == 8:
        raise ValueError(f"too few: {{n}}")
    return {{"p": special.ndtr(-rng.normal(effect * n**0.5, size=batch_size))}}

study.measure("power", simstudy.measures.rejection_rate("p"))
"""


@pytest.mark.parametrize("grid", [{"effect": [0.5]}, {"n": [10, 20], "effect": [0.5]}])
def test_a_value_that_was_tried_can_be_replayed(grid, no_files, capsys):
    write(Path("z.py"), FAILING.format(grid=grid))
    study = simstudy.load("z.py")
    solve(study, tolerance=0.2)
    assert "`simstudy replay out`" in "".join(capsys.readouterr())
    assert main(["replay", "out"]) == 0
    printed = capsys.readouterr().out
    assert "ValueError: too few: 8" in printed
    assert printed.count('  File "') == 1  # The method's own frame.

    stored = simstudy.open("out").replications["p"]
    number = stored["n"].to_numpy().tolist().index(16)
    for chosen in ("n=16", f"condition={number}"):
        again = study.replay(chosen, out="out")["z"]["p"]
        np.testing.assert_array_equal(again[:30], stored[number].to_numpy().ravel()[:30])


def test_a_side_that_no_trend_shows_is_said_to_be_assumed(no_files):
    """From an effect of 1 on, power is 1 throughout."""
    study = z_study({"n": [1000]}, methods=["whole"], constants={"effect": 1})
    (flat,) = solve(study, "effect", between=(1.0, 2.0)).remarks
    assert "assumes that it rises with effect" in flat
    (rising,) = solve(study, "effect", between=(0.001, 0.05)).remarks
    assert "assumes" not in rising


@pytest.mark.parametrize(("measure", "target"), [("power", 0.8), ("rmse", 0.1)])
def test_the_drawn_curve_meets_the_target_at_the_crossing(measure, target, no_files):
    solved = solve(z_study(methods=["whole"]), measure=measure, target=target, tolerance=0.1)
    for axes, crossing in zip(solved.figure().axes, solved.frame["crossing"], strict=True):
        curve = max(axes.lines, key=lambda line: len(line.get_xdata()))
        assert np.interp(crossing, *curve.get_data()) == pytest.approx(target, rel=0.002)


def test_the_figure_draws_only_what_the_points_support(no_files):
    study = z_study({"n": [10], "effect": [0.25]}, methods=["whole"])
    solved = solve(study, between=(2, 500), tolerance=0.05)
    (axes,) = solved.figure().axes
    n, power = max(axes.lines, key=lambda line: len(line.get_xdata())).get_data()
    np.testing.assert_allclose(power, special.ndtr(0.25 * np.sqrt(n) - 1.645), atol=0.03)
    assert (np.diff(power) > 0).all() and n[0] > 30
    bars = np.array(axes.collections[0].get_segments())[..., 1]
    assert bars.min() >= 0 and bars.max() <= 1 and (bars[:, 1] > bars[:, 0]).all()
    assert "estimated to meet the target" in solved.table().to_markdown()
