"""Whether memory stays flat over a long stream.

    python tools/benchmarks/stream_memory.py demo/best.ckpt [--frames 10000] [--live] [--video] [--replay]

A synthetic conveyor video is repeated to that length and streamed. `--live` plays it as a camera of up to 200 frames a
second that drops its connection after each repeat. With `--replay` the network is a stand-in that returns copies of the
real one's outputs for the first repeat, so that the run is quick; everything else is real. Linux only.
"""

import argparse
import itertools
import re
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from crayfish_mm import Predictor
from crayfish_mm.common.images import Pixels
from crayfish_mm.data.sample.conveyor import FRAME_RATE, draw_conveyor
from crayfish_mm.inference.results import Result
from crayfish_mm.inference.stream import Event, Stream
from crayfish_mm.line.log import EventLog
from crayfish_mm.runtime.sources import FileSource, LiveSource, Source
from crayfish_mm.runtime.video import Decoded, VideoWriter, decode_file


class Replay:
    def __init__(self, predictor: Predictor, frames: list[Pixels]) -> None:
        self.card, self.measurer, self.sex_rule = predictor.card, predictor.measurer, predictor.sex_rule
        self._result = predictor.result
        self._plan = plan = predictor.plan(*frames[0].shape[1::-1])
        self._outputs = itertools.cycle([predictor.network(plan.pad(plan.resize(pixels))) for pixels in frames])

    def __call__(self, pixels: Pixels, mm_per_pixel: float | None = None, camera: object = None) -> Result:
        self._plan.pad(self._plan.resize(pixels))
        return self._result({name: value.copy() for name, value in next(self._outputs).items()}, self._plan)


def memory() -> str:
    """Resident memory includes libraries' pages, which the system may take back and so hide a leak."""
    status = Path("/proc/self/status").read_text()
    mb = {name: int(size) * 1024 / 1e6 for name, size in re.findall(r"(\w+):\s+(\d+) kB", status)}
    return f"{mb['VmRSS']:.1f} MB resident, {mb['RssAnon'] + mb['VmSwap']:.1f} MB allocated"


def camera(path: Path) -> Decoded:
    for item in decode_file(path):
        time.sleep(1 / 200)
        yield item


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--frames", type=int, default=10_000, help="to process")
    for flag in ("--live", "--video", "--replay"):
        parser.add_argument(flag, action="store_true")
    args = parser.parse_args()
    frames, predictor = list(draw_conveyor(12, 1000).frames()), Predictor(args.model)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        path = scratch / "belt.mp4"
        with VideoWriter(path, FRAME_RATE) as writer:
            for number in range(len(frames) if args.live else args.frames):
                writer.write(frames[number % len(frames)], number / FRAME_RATE)
        source: Source = LiveSource("camera", lambda: camera(path), 5) if args.live else FileSource(path)
        write, processed = (
            stack.enter_context(EventLog(scratch / "log.jsonl", predictor.measurer.blank)),
            itertools.count(1),
        )

        def emit(event: Event) -> None:
            write(event)
            if event["event"] == "frame" and (count := next(processed)) % (args.frames // 10) == 0:
                print(f"{count:>7,} frames: {memory()}", flush=True)
                source.stopped = count >= args.frames

        video = stack.enter_context(VideoWriter(scratch / "seen.mp4")) if args.video else None
        stream = Stream(Replay(predictor, frames) if args.replay else predictor, source, emit, None, video, True)
        start = time.perf_counter()
        end = stream.run()
        print(f"{end}\n{(time.perf_counter() - start) / end['frames'] * 1000:.1f} ms a frame")


if __name__ == "__main__":
    main()
