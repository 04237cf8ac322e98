"""The calls that were let through and have not been recorded yet, and whose turn each was."""

from collections import deque
from dataclasses import dataclass

from otel_loopdetect.guard.calls import Call

_KEPT = 256


@dataclass(slots=True, eq=False)
class Flight:
    call: Call
    start_ns: int
    turn: int
    asked_by: str
    is_probe: bool = False


class Flights:
    def __init__(self) -> None:
        self.aloft: deque[Flight] = deque(maxlen=_KEPT)
        self.responses = 0  # of the model, where the guard is told of them
        self._turn = 0
        self._asked_by = ""

    def begin(self, call: Call, now_ns: int) -> Flight:
        asked_by = call.asked_by or (str(self.responses) if self.responses else "")
        if not asked_by or asked_by != self._asked_by:
            self._turn, self._asked_by = self._turn + 1, asked_by
        return Flight(call, now_ns, self._turn, asked_by)

    def as_checked(self, call: Call) -> Call:
        """The call as it was before the tool changed its arguments, if the tool did."""
        checked = [each.call for each in reversed(self.aloft) if each.call.tool == call.tool]
        if any(each.digest == call.digest for each in checked):
            return call
        return next((each for each in checked if each.arguments is call.arguments), call)

    def land(self, call: Call, now_ns: int) -> Flight:
        for flight in reversed(self.aloft):
            if flight.call.digest == call.digest:
                self.aloft.remove(flight)
                return flight
        return self.begin(call, now_ns)
