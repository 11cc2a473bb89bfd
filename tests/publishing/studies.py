"""A small project, and ways to meddle with its results."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import simstudy
from simstudy.design.digest import file_digest
from tests.support import write

STUDY = """
from pathlib import Path

import numpy as np
import simstudy
from simstudy import measures

study = simstudy.Study("means", grid={"n": [3, 5]}, seed=1, replications=40)

@study.step
def draw(rng, n, shift=0.0):
    scale = np.loadtxt(Path(__file__).parent / "scale.txt")
    return rng.normal(shift, scale, size=n)

@study.method
def average(draw):
    return {"estimate": draw.mean()}

@study.method
def middle(draw):
    import helper

    if draw[0] > 2:
        raise ValueError("too large")
    return {"estimate": helper.middle(draw)}

def spread(estimate):
    return np.ptp(estimate)

study.measure("bias", measures.bias("estimate"), truth=0)
study.measure("spread", spread)
study.table("bias", "bias", word=True)
study.figure("bias", "lines", "bias", x="n")
"""
HELPER = "import numpy as np\n\ndef middle(values):\n    return np.median(values)\n"


def make_project(folder):
    write(folder / "helper.py", HELPER)
    write(folder / "scale.txt", "2.0\n")
    return write(folder / "means.py", STUDY)


def run(text, out="out", **options):
    study = simstudy.load(write(Path("means.py"), text))
    return study.run(**{"out": out, "workers": 0, "seed": 1} | options)


def verify(folder="out", *arguments, **options):
    return simstudy.verify(folder, *arguments, **{"workers": 0} | options)


def edit(path, old, new):
    text = Path(path).read_text(encoding="utf-8")
    assert old in text
    Path(path).write_text(text.replace(old, new), encoding="utf-8")


def forge(method, change=None, cpu=None, folder="out", output="estimate"):
    """Alter a method's segments, and give them the names that their new content calls for."""
    for path in list(Path(folder, "store/segments").glob("*.parquet")):
        index = json.loads(pq.read_metadata(path).metadata[b"simstudy"])
        if index["method"] != method:
            continue
        table = pq.read_table(path)
        if change:
            at = table.schema.get_field_index(f"output.{output}")
            values = change(table.column(at).to_numpy().copy())
            table = table.set_column(at, table.field(at), pa.array(values))
        for origin in index["origin"]:
            origin[0] = cpu or origin[0]
        pq.write_table(table.replace_schema_metadata({"simstudy": json.dumps(index)}), path)
        path.rename(path.with_stem(f"{index['writer']}-{file_digest(path)}"))


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).rglob("*")}
