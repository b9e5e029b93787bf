"""Text files to values, within stated limits. What is wrong with a file is a `ValueError` without the file's name."""

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any
from xml.etree.ElementTree import Element, ParseError

import charset_normalizer
import pydantic_core
import yaml
from defusedxml.ElementTree import iterparse
from pydantic import Field, ValidationError

MAX_JSON_BYTES = 256 * 2**20  # It may hold a whole data set, or a photograph.
MAX_TEXT_BYTES = 16 * 2**20
MAX_YAML_BYTES = 2**18
MAX_DEPTH = 200  # The JSON parser's own limit, applied to XML and YAML too.
MAX_POINTS = 100_000

Coordinate = Annotated[float, Field(allow_inf_nan=False, ge=-1e7, le=1e7)]

_TOO_MANY_POINTS = re.compile(rf'"(?:points|segmentation)"\s*:\s*\[(?:[^",]*+,){{{2 * MAX_POINTS + 1}}}+')
_TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    if path.stat().st_size > limit:
        raise ValueError(f"larger than the limit of {limit / 2**20:g} MiB")
    if not path.is_file():
        raise ValueError("not a file")
    content = path.read_bytes()
    # Valid UTF-8 is never guessed at: accented letters are also valid GBK. Zero bytes are a sign of UTF-16.
    if b"\0" not in content:
        with suppress(UnicodeDecodeError):
            return content.decode("utf-8-sig")
    best = charset_normalizer.from_bytes(content, cp_isolation=["utf_8", "utf_16", "gb18030"]).best()
    if best is None:
        raise ValueError("not UTF-8, UTF-16 or GBK text; save it as UTF-8")
    return str(best)


def read_lines(path: Path) -> Iterator[tuple[str, str]]:
    """("line 3", its text) for every line but blank ones and `# comments`."""
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if (line := line.strip()) and line.split(maxsplit=1)[0] != "#":
            yield f"line {number}", line


def read_json(path: Path) -> Any:
    text = read_text(path, MAX_JSON_BYTES)
    # Parsed numbers take ten times the memory of their text, so in a large file this limit is looked for first.
    if len(text) > 4 * 2**20 and (found := _TOO_MANY_POINTS.search(text)):
        line = text.count("\n", 0, found.start()) + 1
        raise ValueError(f"the shape at line {line} has more than the limit of {MAX_POINTS:,} points")
    try:
        return pydantic_core.from_json(text)
    except ValueError as error:
        raise ValueError(_TOO_DEEP if "recursion limit" in str(error) else f"not valid JSON: {error}") from None


def read_yaml(path: Path) -> Any:
    """Every scalar stays text, so that a class named `no` or `01` keeps its name."""
    text = read_text(path, MAX_YAML_BYTES)
    try:
        events = yaml.parse(text, yaml.BaseLoader)
        _limit_depth(isinstance(e, yaml.CollectionStartEvent) - isinstance(e, yaml.CollectionEndEvent) for e in events)
        return yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise ValueError(f"not valid YAML: {' '.join(str(error).split())}") from None


def read_xml(path: Path) -> Element:
    events = iterparse(io.StringIO(read_text(path).lstrip()), ("start", "end"))
    try:
        _limit_depth(1 if event == "start" else -1 for event, _ in events)
    except ParseError as error:
        raise ValueError(f"not valid XML: {error}") from None
    return events.root


def _limit_depth(steps: Iterable[int]) -> None:
    depth = 0
    for step in steps:
        depth += step
        if depth > MAX_DEPTH:
            raise ValueError(_TOO_DEEP)


def limit_points(count: int) -> None:
    if count > MAX_POINTS:
        raise ValueError(f"{count:,} points is more than the limit of {MAX_POINTS:,} for one shape")


def describe(error: ValueError | OSError) -> str:
    """One line on what is wrong."""
    if not isinstance(error, ValidationError):
        return getattr(error, "strerror", None) or str(error)
    first = error.errors(include_url=False)[0]
    where = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in first["loc"]).lstrip(".")
    found = f", not {first['input']!r:.40}" if isinstance(first["input"], str | int | float | None) else ""
    return f"{where}: {first['msg'].removeprefix('Value error, ')}{found}".lstrip(": ")
