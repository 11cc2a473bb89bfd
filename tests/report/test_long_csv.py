import pandas as pd

from simstudy.report.csvfile import write_csv


def test_a_long_column_of_repeated_floats_is_written_exactly(tmp_path):
    frame = pd.DataFrame({"p": [0.1 + 0.2, float("nan"), -float("inf"), 1e-220] * 30_000, "n": 1})
    write_csv(frame, tmp_path / "long.csv")
    lines = (tmp_path / "long.csv").read_text("utf-8").splitlines()
    assert lines[1:] == ["0.30000000000000004,1", ",1", "-inf,1", "1e-220,1"] * 30_000
