import pytest
import torch

from crayfish_mm import CrayfishError
from crayfish_mm.training.foreign_tensors import read_tensors


class MakesAFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("zipped", [True, False])
def test_both_of_torchs_formats_give_the_tensors_and_run_nothing(tmp_path, zipped):
    shared = torch.arange(24.0).view(4, 6)
    state = {"a": shared, "view": shared.T[1:, 2:], "count": torch.tensor(7), "none": torch.zeros(0, 3)}
    state |= {"half": torch.nn.Parameter(shared.bfloat16()), "flags": shared > 9}
    contents = {"state_dict": state, "meta": MakesAFile(tmp_path / "made")}
    torch.save(contents, file := tmp_path / "a.pth", _use_new_zipfile_serialization=zipped)
    torch.testing.assert_close(read_tensors(file), state, rtol=0, atol=0)
    assert not (tmp_path / "made").exists()

    whole = file.read_bytes()
    for length in (0, 10, len(whole) // 2, len(whole) - 1):
        file.write_bytes(whole[:length])
        with pytest.raises(CrayfishError, match="damaged"):
            read_tensors(file)
