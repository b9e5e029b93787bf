"""A Modbus TCP server with the newest decisions. docs/line.md has the register map."""

import asyncio
import logging
import threading
import time
from collections import deque
from typing import Any, Self

from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.inference.stream import Event
from crayfish_mm.line.addresses import listening_address
from crayfish_mm.line.state import ALARMS, LineState
from crayfish_mm.line.trigger import seconds_left

QUEUE, HEADER, SLOT = 8, 10, 12
"""Decisions that are kept, the registers before the first, and the registers of each. One read can take them all."""
UNKNOWN = 0xFFFF

_MAP_VERSION = 1
_SEXES = {"female": 1, "male": 2}
_LONGEST_SILENCE = 60.0  # Seconds. A PLC that restarts leaves its old connection open.


class ModbusOutput:
    """Call it with each event. Registers are worked out when they are read, so their times are those of that moment."""

    def __init__(self, address: str, state: LineState) -> None:
        self._address, self._state = listening_address(address, "--modbus"), state
        self._decisions: deque[tuple[Event, float, float]] = deque(maxlen=QUEUE)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="modbus", daemon=True)

    def __enter__(self) -> Self:
        logging.getLogger("pymodbus").setLevel(logging.CRITICAL)  # It would print each bad request of any client.
        try:
            self._server = self._loop.run_until_complete(self._listen())
        except (RuntimeError, OSError):
            self._loop.close()
            cause = "the port is in use, the host is not this computer, or a port under 1024 needs permission"
            raise CrayfishError("--modbus cannot listen on {}:{}: ".format(*self._address) + cause) from None
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        asyncio.run_coroutine_threadsafe(self._server.shutdown(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def __call__(self, event: Event) -> None:
        if event["event"] == "decision":  # Its times move to a clock that nobody can set.
            self._decisions.appendleft((event, time.monotonic(), time.monotonic() + seconds_left(event)))

    def registers(self) -> list[int]:
        decisions, summary, now = list(self._decisions), self._state.summary(), time.monotonic()
        alarms = sum(1 << bit for bit, name in enumerate(ALARMS) if name in summary["alarms"])
        newest = _sequence(decisions[0][0]) if decisions else 0
        animals = divmod(summary["animals"] % 2**32, 2**16)
        values = [summary["frames"] % 2**16, alarms, newest, *animals, summary["uncertain"] % 2**16, _MAP_VERSION]
        values += [0] * (HEADER - len(values))
        for decision, made, deadline in decisions:
            fresh = now < deadline and not decision["late"]
            values += [_sequence(decision), int(fresh), decision["lane_number"] * fresh]
            values += [_word(None if decision["arrival"] is None else deadline - now, 1000)]
            values += [_word(now - made + decision["delay"], 1000), decision["track"] % 2**16]
            values += [_word(decision["length"], 10), _SEXES.get(decision.get("sex", ""), 0)]
            values += [*map(_word, decision["position"]), _word(decision["heading"], 10), _word(decision["speed"])]
        return values + [0] * (HEADER + QUEUE * SLOT - len(values))

    async def _listen(self) -> ModbusTcpServer:
        async def refresh(
            _function: int, _start: int, _address: int, _count: int, registers: list[int], _new: Any
        ) -> None:
            registers[: HEADER + QUEUE * SLOT] = self.registers()

        block = SimData(0, count=HEADER + QUEUE * SLOT, datatype=DataType.REGISTERS, readonly=True)
        server = ModbusTcpServer(
            SimDevice(0, [block], action=refresh), address=self._address, max_silence=_LONGEST_SILENCE
        )
        await server.serve_forever(background=True)
        return server


def _sequence(decision: Event) -> int:
    """From 1 to 65,535 and round again, so that 0 always means none."""
    return (decision["sequence"] - 1) % 0xFFFF + 1


def _word(value: float | None, factor: int = 1) -> int:
    return UNKNOWN if value is None else min(max(round(value * factor), 0), UNKNOWN - 1)
