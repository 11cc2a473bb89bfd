"""Time calibration, DIF tests and item fit against PyPI's mirt and R's mirt, on simulated data.

Each peer's answer is printed beside ours, to show that both did the same job.
"""

import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits
from timing import best_time, duration, print_header, print_row, run_r

from simstudy.irt import Items, simulate_responses
from simstudy.irt.calibration import calibrate
from simstudy.irt.dif import analyse_dif
from simstudy.irt.fit import model_fit
from simstudy.irt.item_fit import item_fit

R_TESTS = 5  # of the 20 items: R's whole scan takes minutes


def simulate(model: str, n_items: int, n_categories: int, means: np.ndarray) -> np.ndarray:
    rng = np.random.default_rng(2021)
    thresholds = rng.normal(0, 0.8, (n_items, 1)) + np.arange(1, n_categories) - n_categories / 2
    items = Items(model, a=rng.lognormal(0.3, 0.3, n_items), b=thresholds)
    return np.ascontiguousarray(simulate_responses(rng, items, rng.normal(means)), dtype=int)


def one_group(model: str, n_items: int, n_categories: int) -> str:
    responses = simulate(model, n_items, n_categories, np.zeros(1000))
    job = f"{model.upper()}, 1,000 x {n_items}"
    answer = f"{job}: log-likelihood {calibrate(responses, model).log_likelihood:.4f}"
    theirs = None
    if find_spec("mirt"):
        from mirt import fit_mirt

        options = {"n_quadpts": 121, "accelerate": "squarem", "compute_standard_errors": False}
        answer += f", the peer's {fit_mirt(responses, model.upper(), **options).log_likelihood:.4f}"
        theirs = best_time(lambda: fit_mirt(responses, model.upper(), **options), 10)
    ours = best_time(lambda: calibrate(responses, model), 30)
    print_row(job, "PyPI mirt", theirs, ours, "5x")
    return answer


def two_groups(n_biased: int) -> str:
    groups = np.repeat([0, 1], 500)
    responses = simulate("grm", 20, 4, 0.5 * groups)
    # The same people with less ability answer as if the items were harder.
    responses[:, :n_biased] = simulate("grm", 20, 4, 0 * groups)[:, :n_biased]
    dif = analyse_dif(responses, "grm", groups, procedure="one-pass")
    job = f"Two groups, {n_biased} items biased"
    answer = f"{job}: log-likelihood {dif.invariant.log_likelihood:.4f}"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "responses.csv")
        np.savetxt(path, np.column_stack([groups, responses]), fmt="%d", delimiter=",")
        printed = run_r("dif.R", path, R_TESTS)
    their_fit = their_scan = None
    if printed:
        their_fit, log_likelihood, some_tests, *chi2 = map(float, printed.split()[-3 - R_TESTS :])
        their_scan = their_fit + some_tests * 20 / R_TESTS
        gap = max(abs(test.chi2 - other) for test, other in zip(dif.tests, chi2, strict=False))
        answer += f", the peer's {log_likelihood:.4f}; chi-squares differ by up to {gap:.4f}"
    if not n_biased:
        fit = best_time(lambda: calibrate(responses, "grm", groups=groups), 20)
        print_row("Two-group GRM, 2 x 500 x 20", "R mirt", their_fit, fit, "30x")
    scan = best_time(lambda: analyse_dif(responses, "grm", groups))
    peer = f"R mirt's one pass, scaled up from {R_TESTS} items"
    print_row(f"Its purified DIF scan, with {n_biased} items biased", peer, their_scan, scan, "50x")
    return answer


def s_x2(model: str, n_items: int, n_categories: int) -> str:
    responses = simulate(model, n_items, n_categories, np.zeros(1000))
    calibration = calibrate(responses, model)
    job = f"S-X2, {model.upper()}, 1,000 x {n_items}"
    fit = item_fit(calibration)
    answer = f"{job}: mean S-X2 / df {np.mean(fit.s_x2 / fit.df):.4f}"
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(path := Path(folder, "responses.csv"), responses, fmt="%d", delimiter=",")
        printed = run_r("itemfit.R", path)
    theirs = None
    if printed:
        theirs, ratio = map(float, printed.split()[-2:])
        answer += f", the peer's {ratio:.4f}"
    ours = best_time(lambda: item_fit(calibration).s_x2, 30)
    print_row(job, "R mirt's itemfit", theirs, ours, "30x")
    return answer


def large() -> None:
    """Run in a process of its own, so that the peak of memory is this job's."""
    import resource

    responses = simulate("2pl", 100, 2, np.zeros(100_000))
    calibrate(responses[:1000], "2pl")
    start = time.perf_counter()
    calibration = calibrate(responses, "2pl")
    fitted = time.perf_counter() - start
    calibration.standard_errors()
    model_fit(calibration)
    whole = time.perf_counter() - start
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
    ours = f"{duration(fitted)}; {duration(whole)} with standard errors and C2; {peak:.2f} GB"
    print(f"| 2PL, 100,000 x 100 | | {ours} | | 2 GB |")


def main() -> None:
    if not find_spec("mirt"):
        print("Skipped PyPI's mirt: pip install mirt.")
    print_header()
    answers = [one_group("2pl", 40, 2), one_group("grm", 20, 4), two_groups(0), two_groups(8)]
    answers += [s_x2("2pl", 40, 2), s_x2("grm", 20, 4)]
    if find_spec("resource"):
        subprocess.run([sys.executable, __file__, "large"], check=True)
    else:
        print("Skipped the large calibration: this system does not report peak memory.")
    print("", *answers, sep="\n")


if __name__ == "__main__":
    with threadpool_limits(1):
        large() if sys.argv[1:] == ["large"] else main()
