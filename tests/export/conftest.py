import pytest

from crayfish_mm.workflows.export import export_model
from tests.export.models import write_checkpoint
from tests.toys import DHBC


@pytest.fixture(scope="session")
def exports(tmp_path_factory):
    """A folder with a DHBC as model.ckpt, model.onnx and model.xml."""
    folder = tmp_path_factory.mktemp("exports") / "小龙虾 1"
    checkpoint = write_checkpoint(folder / "model.ckpt", DHBC)
    for suffix in (".onnx", ".xml"):
        export_model(checkpoint, checkpoint.with_suffix(suffix))
    return folder
