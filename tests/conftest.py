import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CRAYFISH_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets that $CRAYFISH_DATA names."""
    folder = Path(os.environ.get("CRAYFISH_DATA", "/nonexistent"))
    if not folder.is_dir():
        pytest.skip("$CRAYFISH_DATA is not set")
    return folder.resolve()
