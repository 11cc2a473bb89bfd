import subprocess
import sys

SCRIPT = """
import sys
import simstudy
from simstudy import measures

study = simstudy.Study("tiny", grid={"n": [1, 2]})
study.method(lambda rng, n: {"estimate": rng.normal(size=n).mean()}, name="mean")
study.measure("bias", measures.bias(truth=0))
assert not {"pandas", "xarray", "matplotlib"} & sys.modules.keys()

results = study.run(20, seed=1, workers=0)
assert (results.folder / "figures/bias.pdf").is_file()
assert not {"dask.array", "distributed", "scipy", "docx", "pydantic"} & sys.modules.keys()

# Dask's arrays work as usual once they are asked for.
mean = results.replications["estimate"].mean("replication")
assert mean.chunks is not None
assert abs(mean - results.summary["bias"]).max() < 1e-12
"""


def test_a_small_study_imports_only_what_it_uses(tmp_path):
    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
