import pytest

from simstudy import InputError
from simstudy.files.parameters import read_parameters
from simstudy.irt import Items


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
    assert all(words in " ".join(bank.notes) for words in ("by 2", "0, 1", "mean 0 and SD 1"))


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
