import inspect
from dataclasses import fields

import pytest

import simstudy
from simstudy.applied.readers.options import Reading, ReadingKeywords
from simstudy.cli import app, main
from simstudy.cli.reading import ReadingFlags

NAMES = [field.name for field in fields(Reading)]


def test_flags_and_keywords_are_the_same_options():
    assert [field.name for field in fields(ReadingFlags)] == NAMES
    assert list(ReadingKeywords.__annotations__) == NAMES


@pytest.mark.parametrize("name", ["fit", "analyse_consistency", "analyse_subscores"])
def test_each_function_shows_the_options(name):
    assert set(NAMES) < set(inspect.signature(getattr(simstudy, name)).parameters)


def test_a_mistyped_keyword_is_named():
    with pytest.raises(TypeError, match=r'"weigths". Did you mean "weights"'):
        simstudy.fit("data.csv", weigths="n")


@pytest.mark.parametrize("command", ["fit", "consistency", "subscores --subscales map.csv"])
@pytest.mark.parametrize("codes", ["--missing 8 -9 -", "--missing 8 --missing -9 --missing -"])
def test_each_command_takes_several_codes(command, codes):
    name, *rest = command.split()
    _, bound, _ = app.parse_args([name, "data.csv", *rest, *codes.split(), "--out", "o"])
    assert bound.kwargs["reading"].keywords == {"missing": ["8", "-9", "-"]}


def test_an_error_names_the_keyword_in_python_and_only_the_flag_in_a_command(tmp_path, capsys):
    with pytest.raises(simstudy.InputError, match="--cut is cut=, --cut-theta is cut_theta="):
        simstudy.analyse_consistency(tmp_path / "answers.csv")
    assert main(["consistency", str(tmp_path / "answers.csv")]) == 2
    assert capsys.readouterr().err.endswith("or --cut-theta, an ability.\n")
