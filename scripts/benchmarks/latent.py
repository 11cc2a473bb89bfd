"""Time a calibration with a flexible distribution of ability against R mirt's empirical histogram.

The models differ, so both answers are printed: the histogram has a free weight at every node, and
should reach a slightly higher log-likelihood. The peer's time depends on how soon its EM settles,
which varies tenfold with the data.
"""

import tempfile
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits
from timing import best_time, print_header, print_row, run_r

from simstudy.consistency import Population
from simstudy.irt import Items, simulate_responses
from simstudy.irt.calibration import calibrate
from simstudy.studies.misspecification import draw_trait


def compare(trait: str, n_persons: int, n_items: int) -> str:
    rng = np.random.default_rng(2021)
    thresholds = rng.normal(0.2, 0.5, (n_items, 1)) + np.array([0, 0.9, 1.6])
    items = Items("grm", a=rng.uniform(1.5, 2.8, n_items), b=thresholds)
    responses = simulate_responses(rng, items, draw_trait(rng, trait, n_persons))
    job, cut = f"Flexible GRM, {n_persons:,} x {n_items}, {trait}", n_items + 1
    fit = calibrate(responses, "grm", latent="flexible")
    consistency = Population.of(fit.groups[0]).indices(cut).consistency
    answer = f"{job}: log-likelihood {fit.log_likelihood:.1f}, consistency {consistency:.3f}"
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(path := Path(folder, "responses.csv"), responses, fmt="%d", delimiter=",")
        printed = run_r("latent.R", path, cut)
    theirs = None
    if printed:
        theirs, log_likelihood, consistency = map(float, printed.split()[-3:])
        answer += f"; the peer's {log_likelihood:.1f} and {consistency:.3f}"
    ours = best_time(lambda: calibrate(responses, "grm", latent="flexible"))
    print_row(job, 'R mirt, dentype = "EH"', theirs, ours, "30x")
    return answer


def main() -> None:
    print_header()
    cases = [("normal", 1000, 9), ("skewed", 1000, 9), ("skewed", 750, 29)]
    cases += [("symptom-free", 1000, 9), ("symptom-free", 750, 29), ("clinical", 5000, 20)]
    print("", *[compare(*case) for case in cases], sep="\n")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
