"""A stream with all its outputs."""

import sys
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import cv2
import numpy as np

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.images import Pixels
from crayfish_mm.inference.predictor import Predictor
from crayfish_mm.inference.stream import Event, Stream, TrackedFrame
from crayfish_mm.line.lanes import Lanes
from crayfish_mm.line.log import EventLog, check_log
from crayfish_mm.line.state import LineState
from crayfish_mm.line.trigger import MAX_AGE, Trigger
from crayfish_mm.runtime.sources import Source
from crayfish_mm.runtime.video import VideoWriter

DIRECTIONS = {"left": -1 + 0j, "right": 1 + 0j, "up": -1j, "down": 1j}

_SAID_ALOUD = ("error", "warning", "reconnected", "uncertain")
_TRIGGER_COLOUR = (255, 255, 255)


def run_line(
    predictor: Predictor,
    source: Source,
    *,
    out: Path | None = None,
    append: bool = False,
    video: Path | None = None,
    every_frame: bool = False,
    region: Sequence[int] | None = None,
    direction: str | None = None,
    trigger: float | None = None,
    gate: float | None = None,
    rules: Path | None = None,
    max_age: float = MAX_AGE,
    mqtt: str | None = None,
    modbus: str | None = None,
    web: str | None = None,
    keep: Path | None = None,
    keep_most: int = 200,
) -> Event:
    """The arguments are the options of `crayfish stream`. Returns the `end` event."""
    check_log(out, append)
    if trigger is None and (mqtt or modbus or rules or gate is not None):
        trigger = 0.5
    if direction and direction not in DIRECTIONS:
        raise CrayfishError(f"the direction must be one of {', '.join(DIRECTIONS)}, not {direction!r}")
    lanes = Lanes.read(Path(rules), predictor.measurer) if rules else None
    decider = None if trigger is None else Trigger(trigger, gate, lanes, max_age)
    state = LineState(lambda tracked: source.time() - tracked.frame.time if source.live else 0)
    receivers: list[Callable[[Event], None]] = []
    watchers: list[Callable[[TrackedFrame], None]] = [state.on_frame]
    notices = _Notices(source)

    def emit(event: Event) -> None:
        for receive in receivers:
            receive(event)
        if event["event"] == "end":  # What the outputs say as they close must come before the log's last line.
            outputs.close()
        for each in (*notices.take(event), event):
            state.on_event(each)
            log(each)
            if each["event"] in _SAID_ALOUD:
                with suppress(OSError):
                    print(f"{source.name}: {each.get('message', 'reconnected')}", file=sys.stderr)

    stream = Stream(
        predictor,
        source,
        emit,
        every_frame=every_frame,
        region=region,
        direction=DIRECTIONS.get(direction or ""),
        trigger=decider,
        watchers=watchers,
    )
    state.checks["count_uncertain"] = lambda: stream.tracker.blind
    # The outputs' libraries are imported only if they are used. The log is opened last, so a mistake leaves no file.
    with ExitStack() as outputs:
        if modbus:
            from crayfish_mm.line.modbus import ModbusOutput

            receivers.append(outputs.enter_context(ModbusOutput(modbus, state)))
        if web:
            from crayfish_mm.line.web import WebOutput

            outputs.enter_context(WebOutput(web, state, lambda tracked: _with_trigger(tracked, stream, decider)))
        if mqtt:
            from crayfish_mm.line.mqtt import MqttOutput

            receivers.append(publisher := outputs.enter_context(MqttOutput(mqtt)))
            state.checks["mqtt_down"], notices.waiting = lambda: publisher.problem, publisher.notices
        if keep:
            from crayfish_mm.line.keep import FrameKeeper

            watchers.append(keeper := outputs.enter_context(FrameKeeper(Path(keep), keep_most)))
            notices.problems["--keep cannot save a frame"] = lambda: keeper.problem
        with EventLog(out, predictor.measurer.blank) as log, ExitStack() as files:
            state.checks["log_failing"] = notices.problems["the log cannot be written, so its lines wait"] = lambda: (
                log.problem
            )
            stream.video = files.enter_context(VideoWriter(video)) if video else None
            return stream.run()


class _Notices:
    """Turns what the outputs have to say into events. `problems` gives each sentence its reason, while there is one."""

    def __init__(self, source: Source) -> None:
        self.waiting: deque[tuple[str, Event]] = deque()
        self.problems: dict[str, Callable[[], str | None]] = {}
        self._source, self._said = source, dict[str, str | None]()

    def take(self, cause: Event) -> list[Event]:
        notices = [self.waiting.popleft() for _ in range(len(self.waiting))]
        for sentence, check in self.problems.items():
            if (reason := check()) and reason != self._said.get(sentence):
                notices.append(("warning", {"message": f"{sentence}: {reason}"}))
            self._said[sentence] = reason
        when = {"frame": cause["frame"], "time": round(self._source.time(), 3), "clock": cause["clock"]}
        return [{"event": kind, **when, **values} for kind, values in notices]


def _with_trigger(tracked: TrackedFrame, stream: Stream, trigger: Trigger | None) -> Pixels:
    pixels, (width, height) = tracked.plot(), (tracked.result.width, tracked.result.height)
    if trigger and (direction := stream.tracker.belt.direction):
        ends = direction * (trigger.line(direction, width, height) + np.array([-1j, 1j]) * (width + height))
        start, end = ((round(each.real), round(each.imag)) for each in ends)
        cv2.line(pixels, start, end, (0, 0, 0), 4, cv2.LINE_AA)
        cv2.line(pixels, start, end, _TRIGGER_COLOUR, 2, cv2.LINE_AA)
    return pixels
