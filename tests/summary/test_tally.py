from simstudy import Study


def test_errors_that_differ_in_their_numbers_are_not_passed_off_as_the_first(rerun):
    def varied(replication):
        if replication % 2:
            raise ValueError(f"too large: {replication}")
        if replication > 5:
            raise ArithmeticError("over 5")
        return {"x": 1.0}

    study = Study("tally")
    study.method(varied)
    said = rerun(study, 10)[2]
    assert "5 x ValueError: too large: 1 (or with other numbers)" in said
    assert "2 x ArithmeticError: over 5\n" in said
