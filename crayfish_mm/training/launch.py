"""Training on several devices from a notebook.

Lightning starts the other processes by running the program's file again, and a notebook has no such file.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.config import save_config
from crayfish_mm.training.settings import Settings

_ERROR = "crayfish: error: "


def is_interactive() -> bool:
    """Whether this is a notebook, a Python prompt or `python -c`."""
    program = getattr(sys.modules["__main__"], "__file__", "<none>")
    return hasattr(sys, "ps1") or program.startswith("<")


def train_as_command(settings: Settings) -> None:
    """Run `crayfish train --resume`, and show its output here. The settings must name the work directory."""
    environment = {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8", "PYTHONPATH": os.pathsep.join(sys.path)}
    errors = []
    with tempfile.TemporaryDirectory() as folder:
        save_config(config := Path(folder, "config.py"), settings.plain())
        with subprocess.Popen(
            [sys.executable, "-m", "crayfish_mm", "train", str(config), "--resume"],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            env=os.environ | environment,
        ) as process:
            try:
                for line in process.stdout or ():
                    if line.startswith(_ERROR):
                        errors.append(line.removeprefix(_ERROR).strip())
                    else:
                        print(line, end="", flush=True)
            except KeyboardInterrupt:
                process.terminate()
                raise
    if process.returncode:
        raise CrayfishError(
            f"{errors[0] if errors else f'training ended with status {process.returncode}'}\n"
            "With several devices, training runs outside the notebook, so it finds your own components only in the "
            "files that custom_imports names"
        )
