"""The share of a long run that goes into refreshing its outputs, and the cost of methods.md.

Usage: python scripts/benchmarks/refreshing.py [SECONDS]
"""

import sys
import tempfile
import time

import simstudy
from simstudy import measures, running
from simstudy.refreshing import Refresher

study = simstudy.Study("long", {"n": [10, 20, 40, 80], "df": [3, 5, 30]}, batch_size=1000, seed=1)


@study.step
def sample(rng, batch_size, n, df):
    time.sleep(0.2)
    return rng.standard_t(df, (batch_size, n))


@study.method
def mean(sample, n):
    return {"estimate": sample.mean(axis=1), "se": sample.std(axis=1, ddof=1) / n**0.5}


study.measure("bias", measures.bias("estimate"), truth=0)
study.measure("coverage", measures.coverage(), truth=0)


class Watched(Refresher):
    def _attempt(self, *arguments):
        began = time.monotonic()
        super()._attempt(*arguments)
        now = time.monotonic()
        elapsed = now - self._runner.began
        share = (self.spent + now - began) / elapsed
        print(f"At {elapsed:.0f} s, a refresh took {now - began:.2f} s; so far {share:.2%} in all")


if __name__ == "__main__":
    running.Refresher = Watched
    with tempfile.TemporaryDirectory() as out:
        results = study.run(10**6, out=out, max_time=float([*sys.argv[1:], 600][0]))
        began = time.process_time()
        str(results.describe())
        print(f"The method section took {1000 * (time.process_time() - began):.0f} ms of CPU")
