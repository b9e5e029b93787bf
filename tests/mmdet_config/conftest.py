import pytest

from tests.mmdet_config.tutorial import write_coco


@pytest.fixture(scope="session")
def coco(tmp_path_factory):
    return write_coco(tmp_path_factory.mktemp("coco"), north=6, east=2, south=3)
