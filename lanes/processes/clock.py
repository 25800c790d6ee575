"""The clock of deadlines, which stands still while Laneway or the machine is suspended."""

import trio

_TICK_SECONDS = 1.0
_ROUNDING_SECONDS = 1e-6


class AwakeClock:
    """A job whose output is not read cannot go on, so time under Ctrl-Z is not the job's.

    A process is not told when it is stopped. So one of those who sleep looks at the time each second, for all
    of them, and a longer gap between two looks does not count.
    """

    def __init__(self) -> None:
        self._awake = 0.0
        self._looked = float("-inf")
        self._ticking = trio.Lock()

    async def sleep(self, seconds: float) -> None:
        until = self._look() + seconds
        while (left := until - self._look()) > _ROUNDING_SECONDS:
            with trio.move_on_after(left):
                async with self._ticking:
                    while True:
                        self._look()
                        await trio.sleep(_TICK_SECONDS)

    def _look(self) -> float:
        before, self._looked = self._looked, trio.current_time()
        if (gap := self._looked - before) < 2 * _TICK_SECONDS:
            self._awake += gap
        return self._awake
