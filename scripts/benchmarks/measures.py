"""CPU seconds to compute each measure that compares methods, from a small and a large store."""

import tempfile
import time

import numpy as np

import simstudy
from simstudy import measures
from simstudy.summary.estimates import summarise_store

NAMES = np.array([f"x{k}" for k in range(20)])
MEASURES = {
    "bias": measures.bias(truth=0),
    "labels": measures.proportions("model"),
    "sets": measures.proportions("selected"),
    "sets, paired": measures.difference(measures.proportions("selected"), reference="m0"),
    "accuracy": measures.accuracy("selected", truth="support"),
    "medians, paired": measures.difference(measures.median(), reference="m0"),
    "rank": measures.rank(truth=0),
    "seconds": measures.seconds(),
    "failure_rate": measures.failure_rate(),
}


def analyse(rng, batch_size, condition_number):
    chosen = rng.random((batch_size, len(NAMES))) < np.where(np.arange(len(NAMES)) < 3, 0.9, 0.05)
    return {
        "estimate": rng.normal(size=batch_size),
        "model": rng.choice(NAMES[:4], batch_size),
        "selected": [NAMES[row] for row in chosen],
    }


def main():
    for n_conditions, replications in [(4, 1000), (100, 5000)]:
        grid, constants = {"condition_number": range(n_conditions)}, {"support": set(NAMES[:3])}
        study = simstudy.Study("timed", grid, constants=constants, batch_size=500)
        for k in range(3):
            study.method(analyse, name=f"m{k}")
        study.measure("accuracy", MEASURES["accuracy"])
        with tempfile.TemporaryDirectory() as folder:
            study.run(replications, seed=1, out=folder, workers=0, shard="1/1")
            for name, measure in MEASURES.items():
                seconds = []
                for _ in range(2):  # The first may import a library.
                    stored = simstudy.open(folder)._stored  # It has met no labels yet.
                    began = time.process_time()
                    summarise_store(stored, {name: measure}, {}, {})
                    seconds.append(time.process_time() - began)
                print(f"{3 * n_conditions * replications:>10,} rows  {name:<15} {seconds[1]:.3f} s")


if __name__ == "__main__":
    main()
