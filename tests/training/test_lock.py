import errno
import fcntl
import os
import signal
import subprocess
import sys

import pytest

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.training.lock import owning

LEASE = 2.0

# A run on another node of a file system without flock. It says when it has the folder.
OTHER_NODE = f"""
import errno, fcntl, pathlib, socket, sys, time
def flock(*args):
    raise OSError(errno.ENOSYS, "Function not implemented")
fcntl.flock, socket.gethostname = flock, lambda: "node2"
from crayfish_mm.training import lock
lock._LEASE_SECONDS = {LEASE}
with lock.owning(pathlib.Path(sys.argv[1])):
    print("running", flush=True)
    time.sleep(60)
"""


@pytest.fixture
def other_node(tmp_path, monkeypatch):
    monkeypatch.setattr("crayfish_mm.training.lock._LEASE_SECONDS", LEASE)
    with subprocess.Popen([sys.executable, "-c", OTHER_NODE, tmp_path], stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "running\n"
        assert b"node2" in (tmp_path / ".lease").read_bytes()
        yield process
        process.kill()


def refuse_flock(monkeypatch, code):
    def flock(*args):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", flock)


@pytest.mark.parametrize("code", [None, errno.ENOSYS, errno.ENOLCK], ids=["node-local flock", "none", "no NFS locks"])
def test_a_run_on_another_node_keeps_the_folder_only_while_it_lives(code, other_node, tmp_path, monkeypatch):
    if code:
        refuse_flock(monkeypatch, code)
    with pytest.raises(CrayfishError, match="another run is using"), owning(tmp_path):
        pass
    other_node.kill()
    with owning(tmp_path):
        assert b"node2" not in (tmp_path / ".lease").read_bytes()
    assert not (tmp_path / ".lease").exists()


def test_a_suspended_run_stops_when_it_wakes_to_find_another(other_node, tmp_path):
    other_node.send_signal(signal.SIGSTOP)
    os.waitpid(other_node.pid, os.WUNTRACED)
    with owning(tmp_path):
        other_node.send_signal(signal.SIGCONT)
        assert other_node.wait() == -signal.SIGTERM
        assert (tmp_path / ".lease").exists()


def test_the_lock_file_of_a_killed_older_version_blocks_nothing(tmp_path, monkeypatch):
    refuse_flock(monkeypatch, errno.ENOSYS)
    (tmp_path / ".lock").write_text("4242\nnode2\n")
    with owning(tmp_path):
        assert (tmp_path / ".lease").exists()


def test_a_second_run_on_one_machine_is_refused_without_a_wait(tmp_path, capsys):
    with owning(tmp_path), pytest.raises(CrayfishError, match="another run is using"), owning(tmp_path):
        pass
    assert capsys.readouterr().err == ""


def test_what_a_kill_left_half_written_is_removed(tmp_path, capsys):
    killed = """
import os, pathlib, sys
from crayfish_mm.common.files import replacing
from crayfish_mm.training.lock import owning
run = pathlib.Path(sys.argv[1])
with owning(run), replacing(run / "last.ckpt") as first, replacing(run / "overlays" / "01.jpg") as second:
    first.touch(), second.touch(), os._exit(9)
"""
    assert subprocess.run([sys.executable, "-c", killed, tmp_path]).returncode == 9
    (tmp_path / ".notes.partial").touch()
    assert len(list(tmp_path.rglob("*.partial"))) == 3
    with owning(tmp_path):
        assert [path.name for path in tmp_path.rglob("*.partial")] == [".notes.partial"]
    assert capsys.readouterr().err == ""
