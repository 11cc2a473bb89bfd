import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from simstudy import InputError
from simstudy.applied.readers.options import Reading
from simstudy.applied.readers.parameters import read_parameters
from simstudy.irt import Items

HERE = Path(__file__).parent


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "items.csv").write_text(text, encoding="utf-8")
        return read_parameters(tmp_path / "items.csv", **options)

    return read


def test_mixed_models_with_decimal_commas(read):
    bank = read("Item;Model;A;C;B1;B2\nx;3PL;1,5;0,2;-1;\ny;Graded;2;;0,5;1\n", scaling=2)
    assert bank.only_group.items == Items(
        ["3pl", "grm"], a=[3, 4], c=[0.2, 0], b=[[-1], [0.5, 1]], names=["x", "y"]
    )
    assert all(words in " ".join(bank.notes) for words in ("D = 2", "0, 1", "mean 0 and SD 1"))


def test_difficulties_alone_are_a_rasch_bank(read):
    bank = read("item,b\nx,-1\ny,1\n")
    assert bank.only_group.items == Items("rasch", b=[-1, 1], names=["x", "y"])
    assert "it is rasch" in " ".join(bank.notes)


def test_groups_have_their_own_items_scores_and_abilities(read):
    bank = read(
        "item,group,model,a,b1,score0,score1,latent_mean,latent_sd\n"
        "x,m,2pl,1,0,1,2,0,1\nx,f,2pl,1,0.5,1,2,0.3,1.2\ny,F,2pl,1,1,1,2,0.3,1.2\n"
    )
    focal = bank.groups["f"]
    assert (focal.mean, focal.sd, focal.items.possible_scores.tolist()) == (0.3, 1.2, [2, 3, 4])
    assert bank.groups["m"].items.names == ("x",)
    with pytest.raises(InputError, match="2 groups"):
        _ = bank.only_group


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,b\nx,1\n", 'no column "item"'),
        ("item,a,d\nx,1,0\n", "no column b1"),
        ("item,model,a1,b,d1,d2\nx,grm,1,0,1,-1\n", "intercepts beside a1, but deviations"),
        ("item,model,a,b,d1\nx,gpcm,1,0,0.4\n", "one deviation"),
        ("item,model,a,b,d1,d2,d3\nx,gpcm,1,0,0,1,-1\n", "first deviation of 0"),
        ("item,model,b,tau1,tau2,d1\nx,rasch,0,-1,1,1\n", "--ignore d1"),
        ("item,a1,ak0,ak1,ak2,d0,d1,d2\nx,1,0,1.4,2,0,1,1\n", "nominal"),
        ("item,model,a1,d0,d1,d2\nx,grm,1,0,1,-1\n", 'as a "gpcm" item does'),
        ("item,a1,a2,d\nx,1,1,0\n", "--ignore a2"),
        ("item,a,b\nq1,1,0\nq2,2,1\nMean,1.5,0.5\n", 'row 4 holds "Mean"'),
        ("item,b1,b3\nx,1,2\n", "no b2"),
        ("item,a,b1,b2\nx,1,0,1\n", "no column model"),
        ("item,model,b1\nx,2pl,0\n", 'Item "x": its slope'),
        ("item,model,a,b1\nx,3pl,1,0\n", "row 2: .* needs a value of c"),
        ("item,model,a,b1,b2\nx,grm,1,1,0\n", "out of order"),
        ("item,b\nx,1\nX,2\n", "rows 2, 3"),
        ("item,b\nx,(1)\n", r'column "b": row 2 holds "\(1\)"'),
        ("item,b,latent_sd\nx,1,0\n", "SD above 0"),
    ],
)
def test_mistakes_are_named(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize("command", ["fit", "consistency", "subscores"])
def test_items_written_by_the_first_release_read_as_they_did(command):
    folder = HERE / "written_by_0.1.0"
    bank = read_parameters(folder / f"{command}.csv")
    then = json.loads((folder / "as_read.json").read_text(encoding="utf-8"))[command]
    for kind, groups in then.items():
        now = getattr(bank, kind)
        assert list(now) == list(groups)
        for name, values in groups.items():
            assert (now[name].mean, now[name].sd) == (values.pop("mean"), values.pop("sd"))
            assert now[name].items == Items(**values)


@pytest.mark.parametrize(
    ("file", "model"),
    [
        ("graded_intercepts.csv", None),
        ("graded_intercepts.csv", "grm"),
        ("graded_table.txt", None),
        ("graded_difficulties.csv", "grm"),
        ("gpcm_intercepts.csv", None),
        ("gpcm_difficulties.csv", "gpcm"),
        ("gpcm_difficulties.csv", "3pl,gpcm"),
        ("rasch_intercepts.csv", None),
        ("rasch_difficulties.csv", "rasch"),
        ("rasch_whole.csv", None),
        ("rasch_row.csv", None),
        ("rasch_column.csv", None),
        ("tam_steps.csv", "gpcm"),
    ],
)
def test_parameters_saved_in_r_give_the_curves_that_r_does(file, model):
    expected = pd.read_csv(HERE / "written_by_r" / "expected.csv")
    people = read_parameters(HERE / "written_by_r" / file, model=model).only_group
    assert people.items.names == ("q1", "q2", "q3", "q4", "q5")
    curve = people.items.expected_score([-1, 0.5, 2])
    # TAM's curves are one iteration older than its parameters.
    tolerance = 1e-8 if file.startswith("tam") else 1e-9
    np.testing.assert_allclose(curve, expected[file.split("_")[0]], rtol=tolerance)
    has_variance = file in ("rasch_whole.csv", "rasch_row.csv", "rasch_column.csv")
    assert people.sd == pytest.approx(expected["rasch_sd"][0] if has_variance else 1)


def test_a_frame_may_name_its_items_in_the_index():
    path = HERE / "written_by_r" / "graded_intercepts.csv"
    items = read_parameters(path).only_group.items
    for index in (0, None):
        frame = pd.read_csv(path, index_col=index)
        found = read_parameters(frame).only_group.items
        assert found.names == items.names
        np.testing.assert_allclose(found.b, items.b)


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("item,model,a,b,d1,d2\nx,gpcm,2,1,0.5,-0.5\ny,2pl,1,3,,\n", "b - d1"),
        ("item,model,a,b,d0,d1,d2\nx,gpcm,2,1,0,0.5,-0.5\ny,2pl,1,3,,,\n", "b - d1"),
        ("item,model,a,b,tau1,tau2\nx,gpcm,2,1,-0.5,0.5\ny,2pl,1,3,0,\n", "b + tau1"),
        ("item,model,a1,d,d1,d2\nx,gpcm,2,,-1,-4\ny,2pl,1,-3,,\n", "intercept"),
        ("item,Type,alpha,b,b_1,b_2\nx,GPCM,2,,0.5,1.5\ny,2-PL,1,3,3,\n", '"alpha"'),
        (",item,model,a,b1,b2,text\n1,x,gpcm,2,0.5,1.5,Sad?\n2,y,2pl,1,3,,1 nap\n", "used: text"),
    ],
)
def test_each_layout_gives_the_same_items_and_says_how_it_was_read(read, text, note):
    bank = read(text)
    expected = Items(["gpcm", "2pl"], a=[2, 1], b=[[0.5, 1.5], [3]], names=["x", "y"])
    assert bank.only_group.items == expected
    assert note in " ".join(bank.notes)


@pytest.mark.parametrize("scaling", [1, 1.7])
def test_guessing_and_the_scaling_constant_count_once(read, scaling):
    bank = read("item,a,b,guess,D\nx,2,1,0.2,1.7\n", scaling=scaling)
    assert bank.only_group.items == Items("3pl", a=3.4, b=[1], c=0.2, names=["x"])
    with pytest.raises(InputError, match="Omit --scaling"):
        read("item,a,b,D\nx,2,1,1\n", scaling=1.7)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("u", 0.85), ("d", 0.85), ("a2", 0.4), ("slope", 2), ("b", 0.3), ("d1", 0.5)],
        *[("tau1", 0.5), ("b0", 1), ("pseudo", "20%"), ("reversed", "TRUE"), ("link", "probit")],
    ],
)
def test_a_column_that_is_not_understood_stops_until_it_is_ignored(read, name, value):
    text = f"item,a,b1,{name}\nx,1.5,1,{value}\n"
    with pytest.raises(InputError, match=f"--ignore {name}"):
        read(text)
    bank = read(text, reading=Reading(ignore=[name, "absent"]))
    assert bank.only_group.items == Items("2pl", a=1.5, b=[1], names=["x"])


def test_a_narrow_table_with_row_names_and_one_under_a_quoted_title(read):
    for text in ('"a1"\t"d"\n"x"\t2\t1\n', '"Bank","2024"\n"item","a1","d"\n"x",2,1\n'):
        assert read(text).only_group.items == Items("2pl", a=2, b=[-0.5], names=["x"])
