"""The operator's page, `/metrics` and `/health`. Everything is read-only."""

import ipaddress
import socket
import threading
import time
from collections.abc import Callable, Iterator
from importlib.resources import files
from typing import Self

import cv2
import uvicorn
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.images import Pixels
from crayfish_mm.inference.stream import TrackedFrame
from crayfish_mm.line.addresses import listening_address
from crayfish_mm.line.state import ALARMS, LineState

_LEAST_PAUSE = 0.2  # Seconds between pictures, however many people watch.
_DRAWING_SHARE = 0.05  # Of the time, at most. A crowded picture is drawn less often.
_MOST_CONNECTIONS = 64
_FRESH = {"Cache-Control": "no-store"}
_POLICY = (
    "default-src 'none'; img-src 'self'; connect-src 'self'; style-src 'unsafe-inline'; script-src 'unsafe-inline'"
)


class WebOutput:
    """Pictures are drawn only when a browser asks, by `plot`, and not in the stream's thread."""

    def __init__(
        self, address: str, state: LineState, plot: Callable[[TrackedFrame], Pixels] = TrackedFrame.plot
    ) -> None:
        self._address, self._state, self._plot = listening_address(address, "--web"), state, plot
        self._picture, self._next_picture, self._drawing = b"", 0.0, threading.Lock()

    def __enter__(self) -> Self:
        host, port = self._address
        try:
            listener = socket.create_server(self._address, family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        except OSError as error:
            raise CrayfishError(f"--web cannot listen on {host}:{port}: {error.strerror}") from None
        # Otherwise any web site could read the page through a name of its own that points at this computer.
        local = ipaddress.ip_address(listener.getsockname()[0]).is_loopback
        names = ["localhost", f"[{host}]" if ":" in host else host] if local else ["*"]
        pages = {"/": self._page, "/state": self._summary, "/picture.jpg": self._jpeg}
        pages |= {"/health": self._health, "/metrics": self._metrics}
        routes = [Route(path, answer) for path, answer in pages.items()]
        app = Starlette(routes=routes, middleware=[Middleware(TrustedHostMiddleware, allowed_hosts=names)])
        settings = uvicorn.Config(
            app, log_config=None, log_level="critical", limit_concurrency=_MOST_CONNECTIONS, timeout_graceful_shutdown=1
        )
        self._server = uvicorn.Server(settings)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), name="web", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.should_exit = True
        self._thread.join(3)

    def collect(self) -> Iterator[Metric]:
        """For Prometheus."""
        summary = self._state.summary()
        for name in ("frames", "animals", "decisions", "uncertain", "undelivered", "errors"):
            yield CounterMetricFamily(f"crayfish_{name}", f"{name.capitalize()} since the start", summary[name])
        for name in ("grade", "sex", "lane"):
            counts = CounterMetricFamily(f"crayfish_by_{name}", f"Animals by {name}", labels=[name])
            for value, count in summary[name].items():
                counts.add_metric([value], count)
            yield counts
        alarms = GaugeMetricFamily("crayfish_alarm", "1 while the alarm holds", labels=["alarm"])
        for name in ALARMS:
            alarms.add_metric([name], name in summary["alarms"])
        yield alarms

    def _page(self, _: Request) -> Response:
        page = (files(__package__) / "page.html").read_text(encoding="utf-8")
        return HTMLResponse(page, headers={"Content-Security-Policy": _POLICY})

    def _summary(self, _: Request) -> Response:
        return JSONResponse(self._state.summary(), headers=_FRESH)

    def _health(self, _: Request) -> Response:
        alarms = self._state.alarms()
        return JSONResponse({"ok": not alarms, "alarms": alarms}, 503 if alarms else 200, _FRESH)

    def _metrics(self, _: Request) -> Response:
        return Response(generate_latest(self), headers={"Content-Type": CONTENT_TYPE_LATEST})

    def _jpeg(self, _: Request) -> Response:
        with self._drawing:
            if (start := time.monotonic()) > self._next_picture and (tracked := self._state.latest):
                pixels = cv2.cvtColor(self._plot(tracked), cv2.COLOR_RGB2BGR)
                self._picture = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 80])[1].tobytes()
                self._next_picture = start + max(_LEAST_PAUSE, (time.monotonic() - start) / _DRAWING_SHARE)
            return Response(self._picture, 200 if self._picture else 204, _FRESH, "image/jpeg")
