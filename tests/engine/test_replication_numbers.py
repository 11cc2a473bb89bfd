"""A function that asks for `replication`."""

import numpy as np
import pytest

import simstudy
from simstudy.errors import InputError


def numbers(results):
    return results.replications["number"].squeeze().to_numpy().tolist()


@pytest.mark.parametrize("batch_size", [None, 4])
def test_a_step_gets_the_number_of_each_replication(rerun, batch_size):
    study = simstudy.Study("numbered", batch_size=batch_size)
    study.step(lambda replication: 10 * replication, name="tenfold")
    study.method(lambda tenfold: {"number": tenfold}, name="echo")
    assert numbers(rerun(study, 8)[0]) == list(range(0, 80, 10))
    assert np.max(study.replay(replication=7)["tenfold"]) == 70


def test_a_seed_made_from_it_gives_new_data_in_each_replication(rerun):
    study = simstudy.Study("seeded")

    @study.method
    def draw(replication):
        return {"number": np.random.default_rng(replication).random()}

    results, _, said = rerun(study, 5)
    assert numbers(results) == [np.random.default_rng(k).random() for k in range(5)]
    assert "Warning" not in said


@pytest.mark.parametrize("owner", ["default", "step"])
def test_a_study_may_mean_something_else_by_the_name(rerun, owner):
    study = simstudy.Study("own")
    if owner == "default":
        study.step(lambda replication=7: replication, name="other")
    else:
        study.step(lambda: 7, name="replication")
    study.method(lambda rng, replication: {"number": replication}, name="echo")
    assert numbers(rerun(study, 3)[0]) == [7, 7, 7]


def test_a_fixed_step_has_no_replication(rerun):
    study = simstudy.Study("fixed")
    study.step(lambda replication: replication, name="once", fixed=True)
    study.method(lambda once: {"number": once}, name="echo")
    with pytest.raises(InputError, match="is fixed, so one value serves all"):
        rerun(study)
