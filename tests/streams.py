"""Stand-ins for a line: a model that finds one red block, pictures of it, and an RTSP camera on loopback."""

import base64
import json
import re
import socketserver
import struct
import threading
import time
from contextlib import contextmanager, suppress

import av
import numpy as np
import onnx

from crayfish_mm.detection.card import ModelCard
from crayfish_mm.runtime.backends.base import CARD_KEY
from crayfish_mm.runtime.video import VideoWriter

PASSWORD = "s3cr3t"

_GRAPH = """
<ir_version: 9, opset_import: ["": 17]>
red (uint8[n, h, w, 3] images) => (float[n, 1, 4] boxes, float[n, 1, 1] scores)
<float[3] tint = {1, 0, -1}, float least = {100}, int64[3] shape = {-1, 1, 1}> {
    values = Cast<to = 1>(images)
    redness = MatMul(values, tint)
    is_red = Greater(redness, least)
    red = Cast<to = 1>(is_red)
    columns = ReduceMax<axes = [1]>(red)
    rows_down = ReduceMax<axes = [2], keepdims = 0>(red)
    x1 = ArgMax<axis = 2>(columns)
    x2 = ArgMax<axis = 2, select_last_index = 1>(columns)
    top = ArgMax<axis = 1>(rows_down)
    bottom = ArgMax<axis = 1, select_last_index = 1>(rows_down)
    y1 = Reshape(top, shape)
    y2 = Reshape(bottom, shape)
    edges = Concat<axis = 2>(x1, y1, x2, y2)
    boxes = Cast<to = 1>(edges)
    scores = ReduceMax<axes = [2]>(columns)
}
"""


def card(classes=("block",), decoder="prototypes"):
    return ModelCard(list(classes), 160, "letterbox", 0.7, 0.5, {}, {}, decoder=decoder)


def write_red_finder(path):
    model = onnx.parser.parse_model(_GRAPH)
    onnx.helper.set_model_props(model, {CARD_KEY: json.dumps(card(decoder="boxes").to_dict())})
    onnx.save(model, path)
    return path


def picture(x=None):
    """160 by 96, with a red block of 30 by 20 whose left is at `x`."""
    pixels = np.full((96, 160, 3), 120, np.uint8)
    if x is not None:
        pixels[40:60, max(x, 0) : max(x + 30, 0)] = (230, 20, 20)
    return pixels


def write_video(path, places, rate=10):
    with VideoWriter(path, rate) as video:
        for number, x in enumerate(places):
            video.write(picture(x), number / rate)
    return path


class _Session(socketserver.StreamRequestHandler):
    """Just enough RTSP for FFmpeg: Basic authentication, and H.264 interleaved on the connection."""

    def handle(self):
        with suppress(OSError):
            while request := b"".join(iter(lambda: self.rfile.readline().strip(b"\r\n") + b"\n", b"\n")).decode():
                if self.answer(request) and request.startswith("PLAY"):
                    return self.play(self.server.acts.pop(0) if self.server.acts else "run")

    def answer(self, request):
        allowed = base64.b64encode(f"admin:{PASSWORD}".encode()).decode() in request
        sdp = "v=0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:track\r\n"
        body = sdp if allowed and request.startswith("DESCRIBE") else ""
        headers = [
            f"RTSP/1.0 {'200 OK' if allowed else '401 Unauthorized'}",
            re.search(r"CSeq: \d+", request)[0],
            'WWW-Authenticate: Basic realm="camera"',
            *(["Session: 1", "Transport: RTP/AVP/TCP;unicast;interleaved=0-1"] if request.startswith("SETUP") else []),
            f"Content-Length: {len(body)}",
        ]
        self.wfile.write("\r\n".join([*headers, "", body]).encode())
        return allowed

    def play(self, act):
        encoder = av.CodecContext.create("h264", "w")
        encoder.width, encoder.height, encoder.pix_fmt = 160, 96, "yuv420p"
        encoder.options = {"tune": "zerolatency", "preset": "ultrafast", "g": "5", "threads": "1"}
        number = sequence = 0
        while not self.server.closed.is_set() and (number < 40 or act != "end"):
            frame = av.VideoFrame.from_ndarray(picture(60), format="rgb24")
            frame.pts = number = number + 1
            units = re.split(b"\0?\0\0\1", b"".join(map(bytes, encoder.encode(frame))))[1:]
            if number > 40 and act != "run":
                units = [] if act == "stall" else [b"\x41\x00\x00\x07" + b"\xff" * 99]
            for unit in units:
                sequence += 1
                header = struct.pack(">BBHII", 0x80, 96 | 128 * (unit is units[-1]), sequence, number * 3000, 1)
                self.wfile.write(struct.pack(">cBH", b"$", 0, len(header + unit)) + header + unit)
            time.sleep(0.01)


@contextmanager
def rtsp_camera(*acts):
    """Yield its host and port. After 40 frames, each connection in turn does one of `acts`: end, stall or garble."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Session) as server:
        server.acts, server.closed, server.daemon_threads = list(acts), threading.Event(), True
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.closed.set()
            server.shutdown()
