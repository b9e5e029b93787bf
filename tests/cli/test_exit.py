import subprocess
import sys


def test_a_command_that_loads_torch_ends_without_noise():
    command = [sys.executable, "-m", "crayfish_mm", "info", "configs/dhbc/dhbc_fast.py", "--img-size", "64"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
