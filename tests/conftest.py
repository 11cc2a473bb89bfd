import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference():
    """The folder of other packages' answers, which cannot be shipped with the project."""
    if not (folder := os.environ.get("SIMSTUDY_REFERENCE")):
        pytest.skip("SIMSTUDY_REFERENCE is not set")
    return Path(folder)
