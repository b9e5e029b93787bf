"""How the line is doing, for the PLC, the operator's page and monitoring alike."""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from typing import Any

from crayfish_mm.inference.stream import Event, TrackedFrame
from crayfish_mm.runtime.sources import FROZEN

ALARMS = {
    "camera_lost": "The camera is lost",
    "camera_frozen": "The camera's picture is frozen",
    "falling_behind": "The computer is falling behind the belt",
    "count_uncertain": "The count may be wrong",
    "log_failing": "The log cannot be written",
    "mqtt_down": "The MQTT broker cannot be reached",
}
"""In the order of their bits in the Modbus register."""

_SHOWN_FOR = 10.0  # Seconds for which a passing trouble stays an alarm.
_SILENCE = 3.0  # Seconds without a frame that are an alarm, even before the camera's own timeout.
_SLOW_FRAME = 0.5
_RATE_SECONDS = 60


class LineState:
    """The stream's thread tells it of each event and frame. Other threads read it.

    Attributes:
        checks: By the name of an alarm, a function that says whether it holds.
        heartbeat: Frames processed. It stands still if the camera or the program does.
    """

    def __init__(self, age_of: Callable[[TrackedFrame], float] = lambda _: 0) -> None:
        self.checks: dict[str, Callable[[], object]] = {}
        self.heartbeat = 0
        self.latest: TrackedFrame | None = None
        self._age_of, self._lock = age_of, threading.Lock()
        self._events = Counter(dict.fromkeys(("animal", "decision", "uncertain", "undelivered", "error"), 0))
        self._counts = {name: Counter[str]() for name in ("grade", "sex", "lane")}
        self._camera: str | None = None
        self._started = self._last_frame = time.monotonic()
        self._until: dict[str, float] = {}
        self._seconds: deque[tuple[float, int, int]] = deque([(self._started, 0, 0)], _RATE_SECONDS)

    def on_event(self, event: Event) -> None:
        kind = event["event"]
        with self._lock:
            self._events[kind] += 1
            for name in {"animal": ("grade", "sex"), "decision": ("lane",)}.get(kind, ()):
                self._counts[name].update([event[name]] if event.get(name) else [])
            if kind == "error" and event["lost"]:
                self._camera = "camera_frozen" if event["message"].startswith(FROZEN) else "camera_lost"
            elif kind == "reconnected":
                self._camera = None
            elif kind == "uncertain" or event.get("late"):
                self._until["falling_behind" if event.get("late") else "count_uncertain"] = (
                    time.monotonic() + _SHOWN_FOR
                )

    def on_frame(self, tracked: TrackedFrame) -> None:
        with self._lock:
            self.latest, self._last_frame = tracked, time.monotonic()
            self.heartbeat += 1
            if self._age_of(tracked) > _SLOW_FRAME and self.heartbeat > 1:  # The first frame also loads the model.
                self._until["falling_behind"] = self._last_frame + _SHOWN_FOR
            if self._last_frame > self._seconds[-1][0] + 1:
                self._seconds.append((self._last_frame, self.heartbeat, self._events["animal"]))

    def alarms(self) -> list[str]:
        now = time.monotonic()
        with self._lock:
            raised = {name for name, until in self._until.items() if now < until}
            raised.add(self._camera or ("camera_lost" if now - self._last_frame > _SILENCE else ""))
        return [name for name in ALARMS if name in raised or (name in self.checks and self.checks[name]())]

    def summary(self) -> dict[str, Any]:
        alarms, now = self.alarms(), time.monotonic()
        with self._lock:
            (long_ago, _, animals), (lately, frames, _) = self._seconds[0], self._seconds[-min(len(self._seconds), 4)]
            return {
                "alarms": {name: ALARMS[name] for name in alarms},
                "frames": self.heartbeat,
                "animals": self._events["animal"],
                "decisions": self._events["decision"],
                "uncertain": self._events["uncertain"],
                "undelivered": self._events["undelivered"],
                "errors": self._events["error"],
                "frames_per_second": round((self.heartbeat - frames) / max(now - lately, 1), 1),
                "animals_per_minute": round(60 * (self._events["animal"] - animals) / max(now - long_ago, 1), 1),
                **{name: dict(counts.most_common()) for name, counts in self._counts.items()},
            }
