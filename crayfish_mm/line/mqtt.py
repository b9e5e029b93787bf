"""Publishing decisions and alarms to an MQTT 5 broker, from a thread of its own."""

import json
import math
import os
import socket
import ssl
import threading
from collections import deque
from typing import Self
from urllib.parse import unquote, urlsplit

from paho.mqtt.client import Client, MQTTv5
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.inference.stream import Event
from crayfish_mm.line.trigger import seconds_left

_MOST_WAITING = 1000
_PATIENCE, _RETRY, _KEEP_ALIVE = 2.0, 0.5, 5  # Seconds.
_WITH_WILL = ReasonCode(PacketTypes.DISCONNECT, "Disconnect with will message")
_SUBTOPICS = {"decision": "", "animal": "/animal", "status": "/totals", "end": "/totals"}
_SUBTOPICS |= dict.fromkeys(("error", "reconnected", "uncertain", "warning"), "/alarm")


class MqttOutput:
    """Call it with each event. It never waits for the broker.

    paho would send old messages again after a reconnection, however late. So each connection has a new client, and
    messages wait here, where their age is checked.

    Attributes:
        problem: Why there is no connection at present.
        notices: The kind and the fields of events for the log, which the stream's thread takes from here.
    """

    def __init__(self, address: str) -> None:
        try:
            url = urlsplit(address)
            self._host, self._port = url.hostname or "", url.port or (8883 if url.scheme == "mqtts" else 1883)
        except ValueError:
            url, self._host = urlsplit(""), ""
        self._topic = unquote(url.path).strip("/") or "crayfish"
        if url.username or url.password:
            raise CrayfishError("other users can see a command line; set CRAYFISH_MQTT_USERNAME and _PASSWORD instead")
        if url.scheme not in ("mqtt", "mqtts") or not self._host or {*"#+?\0"} & {*address, *self._topic}:
            raise CrayfishError("--mqtt takes mqtt://HOST:PORT/TOPIC, or mqtts:// for TLS, with no wildcard in TOPIC")
        self._tls = _tls_context() if url.scheme == "mqtts" else None
        self.problem: str | None = "not connected yet"
        self.notices: deque[tuple[str, Event]] = deque()
        self._waiting: deque[Event] = deque()
        self._news, self._tried, self._closing = threading.Event(), threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="mqtt", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        self._tried.wait(2 * _PATIENCE)
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._news.set()
        self._thread.join(3 * _PATIENCE)
        for event in list(self._waiting):
            self._give_up(event)

    def __call__(self, event: Event) -> None:
        if event["event"] not in _SUBTOPICS:
            return
        if len(self._waiting) < _MOST_WAITING:
            self._waiting.append(event)
            self._news.set()
        else:
            self._give_up(event)

    def _give_up(self, event: Event) -> None:
        if event["event"] == "decision":
            message = f"the MQTT broker did not confirm the decision for track {event['track']} in time"
            self.notices.append(("undelivered", {"track": event["track"], "message": message}))

    def _run(self) -> None:
        while not self._closing.is_set():
            client = self._client()
            try:
                self._connect(client)
                self._set_problem(None)
                self._send(client)
            except (OSError, RuntimeError, ValueError) as error:
                self._set_problem(getattr(error, "strerror", None) or str(error))
                client.disconnect(reasoncode=_WITH_WILL)
                self._closing.wait(_RETRY)
            client.loop_stop()
            # Without a broker, only decisions that are still fresh are worth keeping.
            for _ in range(len(self._waiting)):
                if not _is_stale(self._waiting[0]) and self._waiting[0]["event"] == "decision":
                    break
                self._give_up(self._waiting.popleft())

    def _set_problem(self, problem: str | None) -> None:
        if bool(problem) != bool(self.problem) if self._tried.is_set() else problem:
            message = f"no connection to the MQTT broker: {problem}" if problem else "the MQTT broker is back"
            self.notices.append(("warning", {"message": message}))
        self.problem = problem
        self._tried.set()

    def _client(self) -> Client:
        client = Client(CallbackAPIVersion.VERSION2, protocol=MQTTv5, reconnect_on_failure=False)
        client.connect_timeout = _PATIENCE
        client.will_set(f"{self._topic}/status", _status("offline"), qos=1, retain=True)
        if name := os.environ.get("CRAYFISH_MQTT_USERNAME"):
            client.username_pw_set(name, os.environ.get("CRAYFISH_MQTT_PASSWORD"))
        if self._tls:
            client.tls_set_context(self._tls)
        return client

    def _connect(self, client: Client) -> None:
        answers, answered = [], threading.Event()

        def on_connect(_client: Client, _data: object, _flags: object, reason: ReasonCode, _more: object) -> None:
            answers.append(reason)
            answered.set()

        client.on_connect = on_connect
        client.connect(self._host, self._port, _KEEP_ALIVE)
        if connection := client.socket():  # Otherwise a small message waits 40 ms for the last one's acknowledgement.
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # type: ignore[attr-defined]
        client.loop_start()
        if not answered.wait(_PATIENCE) or answers[0].is_failure:
            raise RuntimeError(str(answers[0]) if answers else "no answer")
        self._publish(client, "/status", _status("online"), retain=True)

    def _send(self, client: Client) -> None:
        while self._waiting or not self._closing.is_set():
            if not client.is_connected():
                raise RuntimeError("the connection was lost")
            if not self._waiting:
                self._news.wait(_RETRY)
                self._news.clear()
            elif _is_stale(event := self._waiting[0]):
                self._give_up(self._waiting.popleft())
            else:
                lifetime = seconds_left(event) if event["event"] == "decision" else None
                self._publish(client, _SUBTOPICS[event["event"]], json.dumps(event), lifetime=lifetime)
                self._waiting.popleft()
        self._publish(client, "/status", _status("offline"), retain=True)
        client.disconnect()

    def _publish(
        self, client: Client, subtopic: str, text: str, retain: bool = False, lifetime: float | None = None
    ) -> None:
        properties = Properties(PacketTypes.PUBLISH)
        if lifetime is not None:  # The broker then drops it too, rather than keep it for a receiver that is away.
            properties.MessageExpiryInterval = max(math.floor(lifetime), 1)
        refusals = []
        client.on_publish = lambda *answer: refusals.extend([answer[3]] if answer[3].is_failure else [])
        sent = client.publish(self._topic + subtopic, text, 1, retain, properties)
        sent.wait_for_publish(_PATIENCE)
        if refusals or not sent.is_published():
            raise RuntimeError(str(refusals[0]) if refusals else "no answer")


def _is_stale(event: Event) -> bool:
    return event["event"] == "decision" and seconds_left(event) <= 0


def _status(word: str) -> str:
    return json.dumps({"event": word})


def _tls_context() -> ssl.SSLContext:
    authority, own, key = (os.environ.get(f"CRAYFISH_MQTT_{name}") for name in ("CA", "CERT", "KEY"))
    try:
        context = ssl.create_default_context(cafile=authority or None)
        if own:
            context.load_cert_chain(own, key)
    except OSError as error:
        raise CrayfishError(f"cannot read CRAYFISH_MQTT_CA, _CERT or _KEY: {error.strerror}") from None
    return context
