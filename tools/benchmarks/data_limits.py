"""Time how long `crayfish data check` takes to refuse input past each limit, under a 2 GB cap on address space."""

import json
import resource
import struct
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

CAP = 2 * 10**9
LABELS = '{"imagePath": "a.png", "shapes": [{"label": "claw", "points": [%s[0, 0], [9, 0], [9, 9]]}]}'


def cases(png: bytes) -> Iterator[tuple[str, str, bytes | int]]:
    """What is tried, the file, and its content or the size to stretch it to."""
    header = b"IHDR" + struct.pack(">II", 20_000, 20_000) + png[24:29]
    yield "400 million pixels", "a.png", png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]
    yield "image of 3 GB", "a.png", 3 * 10**9
    yield "JSON of 3 GB", "a.json", 3 * 10**9
    yield "JSON nested 200 million deep", "a.json", b"[" * 2 * 10**8
    for millions in (0.2, 2.5, 40):
        yield f"{millions} million points", "a.json", (LABELS % ("[1,2]," * int(millions * 10**6))).encode()
    yield "XML nested 5 million deep", "a.xml", b"<a>" * 5 * 10**6
    yield "YAML nested 250,000 deep", "data.yaml", b"[" * 250_000
    yield "YOLO row of 2.5 million points", "a.txt", b"0" + b" .1 .2" * 2_500_000


def refusal(folder: Path) -> dict[str, object]:
    start = time.perf_counter()
    printed = subprocess.check_output(
        [sys.executable, "-m", "crayfish_mm", "data", "check", str(folder), "--json"],
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP)),
    )
    return {"seconds": round(time.perf_counter() - start, 2), "said": json.loads(printed)["problems"][0]["message"]}


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        Image.new("RGB", (40, 30)).save(image := Path(scratch, "a.png"))
        for number, (title, name, content) in enumerate(cases(png := image.read_bytes())):
            (folder := Path(scratch, str(number))).mkdir()
            (folder / "a.png").write_bytes(png)
            if name == "a.png":
                (folder / "a.json").write_text(LABELS % "")
            with (folder / name).open("wb") as file:
                file.truncate(content) if isinstance(content, int) else file.write(content)
            print(title, refusal(folder))


if __name__ == "__main__":
    main()
