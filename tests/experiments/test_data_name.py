from pathlib import Path

import pytest

from crayfish_mm.experiments.report.summary import data_name


@pytest.mark.parametrize(
    ("root", "name"),
    [
        ("/lab/pond3", "pond3"),
        ("/lab/pond3/data.yaml", "pond3"),
        ("/lab/pond3/annotations/train.json", "pond3"),
        ("/cache/sample-sex-v2", "synthetic crayfish"),
    ],
)
def test_captions_name_the_data(root, name):
    assert data_name(Path(root)) == name
