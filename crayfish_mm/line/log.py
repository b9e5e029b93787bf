"""A stream's log, as JSON lines or CSV. A full disk does not stop the line, and loses nothing unannounced."""

import codecs
import csv
import io
import json
import sys
from collections import Counter, deque
from pathlib import Path
from typing import Self

from crayfish_mm.animals.record import Animal, table_cells
from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.files import as_text
from crayfish_mm.inference.stream import Event

_MOST_HELD = 16 * 2**20  # Bytes that wait in memory for the disk.
_OWN_COLUMNS = ("event", "frame", "time", "clock", "track", "first_frame", "last_frame", "views", "cut_short")
_DECISION_COLUMNS = ("lane", "late", "arrival")
_NO_ROW = ("start", "status", "frame", "decision", "end")
_CSV_START = codecs.BOM_UTF8 + b"event,frame,"


def is_csv(path: Path | None) -> bool:
    return bool(path and path.suffix.lower() == ".csv")


def check_log(path: Path | None, append: bool) -> None:
    """Refuse a file whose content would be lost or spoilt."""
    if path and path.is_dir():
        raise CrayfishError(f"{path}: is a folder; --out takes a file, such as {path / 'animals.jsonl'}")
    if path and path.is_file() and path.stat().st_size:
        if not append:
            raise CrayfishError(f"{path}: already exists; give another --out, or --append to add to it")
        with path.open("rb") as file:
            if not file.read(32).startswith(_CSV_START if is_csv(path) else b'{"event":'):
                kind = "as CSV " * is_csv(path)
                raise CrayfishError(f"{path}: was not written {kind}by `crayfish stream`, so --append would spoil it")


class EventLog:
    """Call it with each event. Without a `path`, lines go to standard output. `blank` gives a CSV file its columns.

    Attributes:
        problem: Why the file cannot be written at present. Lines wait in memory meanwhile.
    """

    def __init__(self, path: Path | None, blank: Animal) -> None:
        self.problem: str | None = None
        self._path, self._held, self._held_bytes = path, deque[bytes](), 0
        self._lost, self._decisions = Counter[str](), dict[int, Event]()
        self._columns = [*_OWN_COLUMNS, *_DECISION_COLUMNS, *table_cells(blank.to_event()), "message"]
        if not path:
            return
        start = codecs.BOM_UTF8 + _csv_line(self._columns) if is_csv(path) else b""
        if path.is_file() and path.stat().st_size:
            with path.open("rb") as old:
                if old.read(len(start)) != start:
                    raise CrayfishError(f"{path}: has the columns of another model or other options; give a new --out")
                old.seek(-1, io.SEEK_END)
                start = b"" if old.read() == b"\n" else b"\n"  # A power cut may have left half a line.
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = path.open("ab", buffering=0)
        self._hold(start)

    def __call__(self, event: Event) -> None:
        if not self._path:
            print(json.dumps(event), file=sys.stdout, flush=True)
            return
        self._flush()
        if self._lost and self._held_bytes < _MOST_HELD / 2:
            lost, self._lost = dict(self._lost), Counter()
            message = "lines were lost while the log could not be written: " + ", ".join(
                f"{n} {kind}" for kind, n in lost.items()
            )
            when = {key: event[key] for key in ("frame", "time", "clock")}
            self._hold(self._line({"event": "gap", **when, "lost": lost, "message": message}))
        line = self._line(event)
        # Frame lines are many and matter least, so they do not take the room of the others.
        if line and (self._lost or self._held_bytes > _MOST_HELD / (4 if event["event"] == "frame" else 1)):
            self._lost[event["event"]] += 1
        else:
            self._hold(line)
        self._flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._path:
            with self._file:
                self._flush()
            if count := len(self._held) + self._lost.total():
                raise CrayfishError(
                    f"{self._path}: cannot be written: {self.problem}. Its last {count:,} lines are lost"
                )

    def _line(self, event: Event) -> bytes:
        """In CSV, an animal has one row, which includes its decision."""
        if not is_csv(self._path):
            return json.dumps(event).encode() + b"\n"
        if event["event"] == "decision":
            self._decisions[event["track"]] = {key: event[key] for key in _DECISION_COLUMNS}
        if event["event"] in _NO_ROW:
            return b""
        decision = self._decisions.pop(event["track"], {}) if event["event"] == "animal" else {}
        return _csv_line(list(map(table_cells(event | decision).get, self._columns)))

    def _hold(self, line: bytes) -> None:
        self._held += [line] if line else []
        self._held_bytes += len(line)

    def _flush(self) -> None:
        try:
            while self._held:
                written = self._file.write(self._held[0])
                self._held_bytes -= written
                if rest := self._held.popleft()[written:]:
                    self._held.appendleft(rest)
            self.problem = None
        except OSError as error:
            self.problem = error.strerror


def _csv_line(cells: list) -> bytes:
    csv.writer(line := io.StringIO()).writerow(map(as_text, cells))
    return line.getvalue().encode(errors="replace")
