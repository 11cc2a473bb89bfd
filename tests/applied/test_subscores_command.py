import json
import shutil
from importlib.resources import files

import pandas as pd
import pytest

from simstudy.cli import main

EXAMPLES = files("simstudy.applied") / "examples"
HABERMAN = {
    "n_items": "n_items",
    "reliability": "alpha",
    "true_correlation": "true_score_cor_with_total",
    "prmse_s": "PRMSE_s",
    "prmse_x": "PRMSE_x",
    "prmse_sx": "PRMSE_sx",
    "value_added_ratio": "VAR",
}


def run(responses, subscales, out, *options):
    words = ["subscores", responses, "--subscales", subscales, "--out", out, *options]
    return main([str(word) for word in words])


@pytest.mark.parametrize("name", ["timss11", "scored"])
def test_real_data_give_the_reference_answers(reference, name, tmp_path):
    stem = reference / "irt" / f"sub_{name}"
    assert run(f"{stem}.csv", f"{stem}_map.csv", tmp_path, "--model", "rasch") == 0
    answers = json.loads(stem.with_suffix(".json").read_text("utf-8"))
    table, haberman = pd.read_csv(tmp_path / "subscales.csv"), pd.DataFrame(answers["haberman"])
    for ours, theirs in HABERMAN.items():
        assert table[ours].tolist() == pytest.approx(haberman[theirs].tolist(), abs=1e-9)
    assert table["total_reliability"][0] == pytest.approx(answers["alpha_total"], abs=1e-9)

    expected = pd.read_csv(f"{stem}_cpi.csv")
    for subscale, own in pd.read_csv(tmp_path / "flags.csv").groupby("subscale"):
        assert own["person"].tolist() == expected["row"].tolist()
        assert own["flag"].tolist() == expected[f"{subscale}_flag"].tolist()
        for tail in ("p_low", "p_high"):
            assert own[tail].tolist() == pytest.approx(expected[f"{subscale}_{tail}"], abs=1e-5)


def test_users_text_stays_text_and_every_profile_has_its_own_file(tmp_path, capsys, drawn):
    responses = pd.read_csv(EXAMPLES / "programme.csv")[:40]
    responses.loc[:4, "person"] = ["=1+1", "../up", "ann", "Ann", "<b>x"]
    responses.to_csv(tmp_path / "responses.csv", index=False)
    subscales = pd.read_csv(EXAMPLES / "programme_map.csv")
    subscales.replace({"Number": "<i>$5 & 10%_$", "Data": "@sum"}).to_csv(tmp_path / "map.csv")
    out = tmp_path / "out"
    options = "--profiles", "all", "--permutations", 3, "--alpha", 0.1
    assert run(tmp_path / "responses.csv", tmp_path / "map.csv", out, *options) == 0
    assert "each tail is tested at 0.05 " in capsys.readouterr().out

    flags = pd.read_csv(out / "flags.csv")
    assert " ".join(flags.columns[:9]) == (
        "person ability subscale n_items score expected p_low p_high flag"
    )
    assert (flags["person"][3], flags["subscale"][3]) == ("'=1+1", "'@sum")
    assert r"\$5 \& 10\%\_\$" in (out / "tables/summary.tex").read_text("utf-8")
    profiles = list((out / "profiles").iterdir())
    assert len({path.name.lower() for path in profiles}) == 40
    for page in [out / "report.html", *profiles]:
        text = page.read_text("utf-8")
        assert "&lt;i&gt;$5" in text
        assert "<i>$5" not in text and "<b>x" not in text
    assert (out / "report.html").read_text("utf-8").count("data:image/png") == 3


def test_one_person_with_a_bank(tmp_path):
    pd.read_csv(EXAMPLES / "programme.csv")[6:7].to_csv(tmp_path / "one.csv", index=False)
    options = "--parameters", EXAMPLES / "programme_bank.csv", "--rule", "posterior"
    assert run(tmp_path / "one.csv", EXAMPLES / "programme_map.csv", tmp_path, *options) == 0
    assert pd.read_csv(tmp_path / "flags.csv")["flag"].tolist() == ["NS", "H", "L", "NS"]


def test_a_map_called_subscales_csv_is_not_overwritten(tmp_path, capsys):
    kept = shutil.copy(EXAMPLES / "programme_map.csv", tmp_path / "subscales.csv")
    assert run(EXAMPLES / "programme.csv", kept, tmp_path) == 2
    assert "would replace" in capsys.readouterr().err
    assert kept.read_bytes() == (EXAMPLES / "programme_map.csv").read_bytes()


def test_profile_pages_of_other_flags_do_not_stay(here):
    def pages(person, *options):
        files = ["programme.csv", "--subscales", "programme_map.csv", "--out", "out"]
        assert (
            main(["subscores", *files, "--permutations", "0", "--profiles", person, *options]) == 0
        )
        return sorted(path.stem for path in (here / "out" / "profiles").iterdir())

    assert main(["example"]) == 0
    pages("S001")
    assert pages("S002") == ["person-S001", "person-S002"]
    assert pages("S002", "--alpha", "0.2") == ["person-S002"]
