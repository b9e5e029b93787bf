"""Which of a run's processes this is. Only the first one prints."""

import os

_RANKS = ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID")


def is_first_process() -> bool:
    """Known from the launcher's variables, before any process has met another. torchrun's RANK is the last word."""
    return all(os.environ.get(name, "0") == "0" for name in (_RANKS[:1] if "RANK" in os.environ else _RANKS))


def say(text: str) -> None:
    if is_first_process():
        print(text, flush=True)
