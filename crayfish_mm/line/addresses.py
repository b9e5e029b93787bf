"""Where the line's servers listen."""

import re

from crayfish_mm.common.errors import CrayfishError

LOOPBACK = "127.0.0.1"


def listening_address(text: str, option: str) -> tuple[str, int]:
    """From PORT or HOST:PORT. Without a host, only this computer can connect."""
    match = re.fullmatch(r"(?:(?:\[([\da-fA-F:]+)\]|([\w.-]*)):)?(\d{1,5})", text.strip())
    if not match or not 0 < int(match[3]) < 2**16:
        raise CrayfishError(f"{option} takes PORT or HOST:PORT, such as 8080 or 192.168.0.5:8080")
    return match[1] or match[2] or LOOPBACK, int(match[3])
