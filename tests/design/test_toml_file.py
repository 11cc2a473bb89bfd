import tomllib
from pathlib import Path

import pytest

from simstudy.design.toml_file import read_toml
from simstudy.errors import InputError

SLIPS = {
    "digit on each side": ["rho = .1", "rho = [0.1, -.2]", "rho = 1.", "r = { from = .1, to = 1 }"],
    "true and false": ["paired = TRUE", "paired = [True, False]", "paired = T"],
    "curly": ["a = \u201cx\u201d", "a = [\u2018x\u2019]", 'a = "x\u201d', "a = \u201ex\u201c # c"],
    "minus sign": ["a = \u22121", "a = [\u20130.5, 1]"],
    "invisible": ["a =\u00a01"],
    "in quotes, as in": [
        "errors = normal", "errors = [normal, skewed]", 'e = ["a", b]', "study = my.py",
        "model = 2pl", "walltime = 2h", "folder = /scratch/me", "a = [\n  normal,\n]",
    ],
    "square brackets": ["n = c(1,2)", "n = (1, 2)", "n = {1, 2}", "n = [1 2]", 'n = "a" "b"'],
    "range is written": ["n = 1:5", "n = [10:20]", "n = seq(1, 5)", "n = 1..5"],
    "decimal point and no comma": [
        "rho = 0,5", "rho = [0,05]", "rho = [0,1; 0,5]", "n = 1,000", "n = 10, 20",
        "rho = [0,3, 0,7]",
    ],
    "backslash": [
        r'f = "C:\Users\me\a.csv"', r'f = "data\items.csv"', r'f = "data\new.csv"',
        r'f = "C:\temp"', r'f = "C:\\data\"', r'c = "Bias of $\beta$"', r'c = "At $\theta$ = 0"',
    ],
    "there already": ["seed = 2", "a = { b = 1, b = 2 }", "[seed]"],
    "not with <-": ["n <- 5"],
    "not with a colon": ["n: 5", 'n = {"from": 1, "to": 5}'],
    "inf and nan": ["df = [3, Inf]", "df = NA", "df = None"],
    "no arithmetic": ["p = 1/3", "n = 10^4", "a = 5%", "n = 10L"],
    "not closed": ['a = "x', "n = [1, 2", "n = [1,\n 2,"],
    "begin with 0": ["id = 007"],
    "no value": ["n ="],
    "no spaces": ["sample size = 5"],
    "comment begins": ["// sizes"],
    "comma is missing": ["a = [1\n 2]"],
}  # fmt: skip


@pytest.mark.parametrize("after", ["", "\n", "\nlater = 1\n", "\r\n\r\n[grid]\r\n"])
def test_a_slip_is_shown_with_its_cause(tmp_path, after):
    path = tmp_path / "a.toml"
    for cause, slips in SLIPS.items():
        for slip in slips:
            path.write_bytes(f"seed = 1  # it's .5 TRUE\n{slip}{after}".encode())
            with pytest.raises(InputError) as error:
                read_toml(path)
            first, shown, explanation = str(error.value).split("\n")
            assert cause in explanation, slip
            number = int(first.removesuffix(":").split()[-1])
            assert shown.split() == slip.split("\n")[number - 2].split()


def test_valid_files_are_read_as_they_are(tmp_path):
    path = tmp_path / "a.toml"
    text = r"""
        a = ['C:\temp\new.csv', "C:\\temp\\new.csv", "one\ntwo", "a\tb", "$\\beta$", '$\beta$']
        b = [[0,1], [1,0], [1,2,3,4]]  # not [0,3, 0,7] or "C:\temp"
        c = "module load x\nexport A=$HOME\ntrue"
        d = '''
        echo "\begin" [0,3, 0,7]
        '''
    """
    path.write_text(text, encoding="utf-8-sig")
    assert read_toml(path) == tomllib.loads(text)
    root = Path(__file__).parents[2]
    for path in [*root.glob("conditions/*.toml"), *root.glob("scripts/cluster/*.toml")]:
        assert read_toml(path) == tomllib.loads(path.read_text(encoding="utf-8"))
