"""Keys, maps and reversed items, on simulated tests whose right keys are known."""

import re

import numpy as np
import pandas as pd
import pytest

from simstudy import InputError
from simstudy.applied.readers.keying import reversed_items
from simstudy.applied.readers.options import Reading
from simstudy.applied.readers.responses import read_responses
from simstudy.applied.readers.subscale_responses import read_subscale_responses
from simstudy.irt import Items

ITEMS = np.array([f"i{number}" for number in range(1, 25)])
MAP = pd.DataFrame({"item": ITEMS, "subscale": np.repeat(list("UVWXYZ"), 4)})
LETTERS = np.array(list("ABCD"))


def sitting(seed, n_persons=400, difficulty=0.0, slope=1.3, lure=1 / 3):
    """Choices from 0 to 3, and the right ones. `lure` is the share of one distractor."""
    rng = np.random.default_rng(seed)
    logits = slope * (rng.normal(size=(n_persons, 1)) - rng.normal(difficulty, 0.8, len(ITEMS)))
    knows, key = rng.logistic(size=logits.shape) < logits, rng.integers(4, size=len(ITEMS))
    away = rng.choice([1, 2, 3], logits.shape, p=[lure, (1 - lure) / 2, (1 - lure) / 2])
    return np.where(knows, key, (key + away) % 4), key


def scored(seed, **options):
    choices, key = sitting(seed, **options)
    return pd.DataFrame((choices == key).astype(int), columns=ITEMS)


def read(choices, key, subscales=MAP, **options):
    if not isinstance(key, pd.DataFrame):
        key = dict(zip(ITEMS, LETTERS[key], strict=True))
    frame = pd.DataFrame(LETTERS[choices], columns=ITEMS)
    return read_subscale_responses(frame, subscales, Reading.of(options), answer_key=key)


MISTAKES = {
    "slipped by a row": lambda key: np.roll(key, 1),
    "coded from 1": lambda key: (key + 1) % 4,
    "another form's second half": lambda key: np.r_[key[:12], (key[12:] + 2) % 4],
    "one subscale": lambda key: np.r_[(key[:4] + 1) % 4, key[4:]],
}


@pytest.mark.parametrize("mistake", MISTAKES)
@pytest.mark.parametrize("seed", range(5))
def test_a_key_that_makes_the_test_fall_apart_stops_and_names_its_items(seed, mistake):
    choices, key = sitting(seed)
    wrong = MISTAKES[mistake](key)
    with pytest.raises(InputError, match="fall apart") as refusal:
        read(choices, wrong)
    named, truly = set(re.findall(r"i\d+", str(refusal.value))), set(ITEMS[wrong != key])
    assert named <= truly
    assert len(named) >= 0.75 * len(truly)


@pytest.mark.parametrize(
    "options", [{}, {"n_persons": 25}, {"difficulty": 1.5, "lure": 0.8}, {"slope": 0.2}]
)
def test_a_right_key_passes_also_on_a_small_hard_or_weak_test(options):
    for seed in range(10):
        choices, key = sitting(seed, **options)
        np.testing.assert_array_equal(read(choices, key).points, choices == key)


def test_an_adaptive_test_passes_although_its_items_do_not_correlate():
    rng = np.random.default_rng(0)
    theta, estimate, b = rng.normal(size=2000), np.zeros(2000), np.linspace(-2, 2, len(ITEMS))
    points = np.full((2000, len(ITEMS)), np.nan)
    for step in range(8):
        item = np.where(np.isnan(points), np.abs(b - estimate[:, None]), np.inf).argmin(axis=1)
        points[np.arange(2000), item] = right = rng.logistic(size=2000) < theta - b[item]
        estimate += (right - 0.5) * 4 / (step + 2)
    found = read_subscale_responses(pd.DataFrame(points, columns=ITEMS), MAP, Reading())
    np.testing.assert_array_equal(found.points, np.nan_to_num(points, nan=-1))


def test_both_halves_are_offered_and_either_is_then_accepted():
    data = scored(0)
    data[ITEMS[::2]] = 1 - data[ITEMS[::2]]
    with pytest.raises(InputError) as refusal:
        read_subscale_responses(data, MAP, Reading())
    for message in (str(refusal.value), reversed_items(read_responses(data))[0]):
        halves = re.findall(r"--reverse (\S+)", message)
        assert set(halves) == {",".join(ITEMS[::2]), ",".join(ITEMS[1::2])}
    for half in halves:
        assert reversed_items(read_responses(data, Reading(reverse=half))) == ("", [])
    bank = Items("2pl", a=[-1, 1] * 12, b=np.zeros(24), names=ITEMS)
    np.testing.assert_array_equal(
        read_subscale_responses(data, MAP, Reading(), bank=bank).points, data
    )


def test_keying_is_judged_on_people_and_not_on_their_patterns():
    data = scored(0)[ITEMS[:4]]
    for table, remedy in ((data, []), (data.assign(i2=1 - data["i2"]), ["i2"])):
        counted = read_responses(table.value_counts().reset_index(), Reading(weights="count"))
        assert re.findall(r"--reverse (\w+)", reversed_items(counted)[0]) == remedy


def test_what_a_key_or_a_map_says_is_obeyed_or_refused():
    choices, right = sitting(0)
    key = pd.DataFrame({"item": ITEMS, "key": LETTERS[right]})
    two_forms = pd.concat([key.assign(form=1), key.assign(form=2, key="A")])
    for table, subscales, message in [
        (key.assign(key=["A, C", *key["key"][1:]]), MAP, "a row for each right choice"),
        (key.assign(key=["AC", *key["key"][1:]]), MAP, "a row for each right choice"),
        (key.assign(key=["#REF!", *key["key"][1:]]), MAP, "formula"),
        (key.assign(points=[1, 2] * 12), MAP, "--ignore points"),
        (two_forms, MAP, "different forms"),
        (key, MAP.assign(subscale=["U; V", *MAP["subscale"][1:]]), "several subscales"),
        (key, MAP.assign(subscale2="T"), "--ignore subscale2"),
        (key, MAP.assign(reversed=[0, 1] * 12), "Use --reverse"),
    ]:
        with pytest.raises(InputError, match=message):
            read(choices, table, subscales)
    found = read(choices, key.assign(points=2, page=range(24)), ignore="points")
    np.testing.assert_array_equal(found.points, choices == right)
