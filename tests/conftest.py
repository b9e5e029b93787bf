import json
import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.toys import DHBC, as_options, quick, write_toys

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


@pytest.fixture(scope="session")
def hub():
    """The published weights that the starter and `crayfish label` need."""
    from crayfish_mm import CrayfishError
    from crayfish_mm.labelling.sam import SAM
    from crayfish_mm.models.backbones.dinov2 import DINOV2_SMALL
    from crayfish_mm.models.hub import hub_file

    try:
        return [hub_file(repository, "model.safetensors") for repository in (f"timm/{DINOV2_SMALL}", SAM)]
    except CrayfishError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def toys(tmp_path_factory):
    return write_toys(tmp_path_factory.mktemp("data") / "toys", 40, empty=(5, 17))


@pytest.fixture(scope="session")
def toy_run(toys, tmp_path_factory):
    """The work directory of a DHBC that has learnt the toys."""
    from crayfish_mm.cli import main

    work_dir = tmp_path_factory.mktemp("run")
    changes = {"data.img_size": 96, "schedule.val_interval": 10, "data.augment": [dict(type="RandomFlip")]}
    assert main(["train", DHBC, *as_options(quick(toys, work_dir, epochs=30) | changes)]) == 0
    return work_dir


@pytest.fixture
def command(capsys):
    """Run `crayfish ... --json` and return its document."""
    from crayfish_mm.cli import main

    def run(*args):
        capsys.readouterr()
        status = main([*map(str, args), "--json"])
        printed = capsys.readouterr()
        assert status == 0, printed.err
        return json.loads(printed.out)

    return run


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs CUDA")
