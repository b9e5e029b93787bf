"""Decoding the next images while the network runs."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor


def prefetch[T, R](function: Callable[[T], R], items: Iterable[T], ahead: int = 2) -> Generator[Future[R]]:
    """Each item's future, in order. `Executor.map` would run ahead without bound and hold every image."""
    with ThreadPoolExecutor(ahead) as pool:
        pending: deque[Future[R]] = deque()
        try:
            for item in items:
                pending.append(pool.submit(function, item))
                if len(pending) > ahead:
                    yield pending.popleft()
        except Exception:  # `items` has failed, and those that it gave before are still good.
            yield from pending
            raise
        yield from pending
