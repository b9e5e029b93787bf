import subprocess
import sys

import pytest

from tests.toys import DHBC, quick


@pytest.mark.skipif(sys.platform != "linux", reason="other systems cannot fork, and need the guard")
def test_a_script_without_a_main_guard_trains_with_workers(toys, tmp_path):
    changes = quick(toys, tmp_path / "run", epochs=1) | {"data.workers": 1}
    script = tmp_path / "script.py"
    script.write_text(f"from crayfish_mm import train\nprint('started')\ntrain({DHBC!r}, cfg_options={changes!r})\n")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert (done.returncode, done.stdout.count("started")) == (0, 1), done.stderr
