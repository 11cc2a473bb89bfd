"""Each command saves through the one `OutputFolder`."""

import pytest

from simstudy.cli import main
from simstudy.report.folder import RECORD

SUBSCORES = [
    "subscores",
    "programme.csv",
    "--subscales",
    "programme_map.csv",
    "--permutations",
    "0",
]
COMMANDS = [["fit", "screener.csv"], ["consistency", "screener.csv", "--cut", "14"], SUBSCORES]


@pytest.fixture(autouse=True)
def examples(here):
    assert main(["example"]) == 0


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
@pytest.mark.usefixtures("no_intervals")
def test_a_users_own_file_is_not_replaced(command, here, capsys):
    (out := here / "out").mkdir()
    (out / "items.csv").write_text("the wording of each question")
    assert main([*command, "--out", "out"]) == 2
    assert "items.csv, which simstudy has no record" in capsys.readouterr().err
    assert [path.read_text() for path in out.iterdir()] == ["the wording of each question"]


def test_estimates_go_when_a_bank_is_used_unless_they_are_the_bank(here):
    assert main([*SUBSCORES, "--out", "out"]) == 0
    assert main([*SUBSCORES, "--parameters", "out/items.csv", "--out", "out"]) == 0
    assert (here / "out/items.csv").exists()
    assert main([*SUBSCORES, "--parameters", "programme_bank.csv", "--out", "out"]) == 0
    assert not (here / "out/items.csv").exists()


@pytest.mark.usefixtures("no_intervals")
def test_a_folder_with_no_record_as_0_1_0_left_it_is_saved_to_again(here):
    assert main([*COMMANDS[1], "--out", "out"]) == 0
    (here / "out" / RECORD).unlink()
    (here / "out/mine.csv").touch()
    assert (
        main(["consistency", "--parameters", "screener_items.csv", "--cut", "8", "--out=out"]) == 0
    )
    assert not (here / "out/scores.csv").exists()
    assert (here / "out/mine.csv").exists()
