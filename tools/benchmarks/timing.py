"""What the benchmarks share. It needs only the standard library, since peers' environments import it too."""

import statistics
import time
from collections.abc import Callable


def median_ms(work: Callable[[], object], warm_ups: int, repeats: int) -> float:
    seconds = []
    for _ in range(warm_ups + repeats):
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    return 1000 * statistics.median(seconds[warm_ups:])
