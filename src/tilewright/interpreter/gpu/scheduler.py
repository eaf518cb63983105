"""Running the fibers of a workgroup in turn, so that waves can wait for each other.

A fiber's state is a Python stack, so each has a Python thread. Only one runs at a time, until it
ends or has to wait. Then the next one that is ready runs, so every run is repeatable.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from contextvars import copy_context
from dataclasses import replace
from threading import Semaphore, Thread

from tilewright.interpreter.core.faults import RunError, Undefined
from tilewright.interpreter.core.machine import HEAVY, Machine, place_of
from tilewright.interpreter.core.workgroup import Fiber, Wait


class _Cancelled(BaseException):
    """Unwinds a fiber when the run has ended elsewhere."""


class _Coroutine:
    def __init__(self, m: Machine, threads: range, body: Callable[[], None]) -> None:
        self._m, self._body = m, body
        self._context = m.new_context(Fiber(threads.start, self._pause), len(threads))
        size = m.workgroup.wave_size
        self.waves = range(threads.start // size, -(-threads.stop // size))
        self.wait: Wait | None = None  # None before it starts, and after it has ended
        self._error: BaseException | None = None
        self._is_cancelled = False
        self._resumed, self._paused = Semaphore(0), Semaphore(0)
        # NumPy keeps its error state in a context variable.
        self._thread = Thread(target=copy_context().run, args=(self._main,), daemon=True)

    def resume(self) -> None:
        """Run until the next wait."""
        self._m.switch_to(self._context)
        if self.wait is None:
            self._thread.start()
        self.wait = None
        self._resumed.release()
        self._paused.acquire()
        self._context = self._m.context()
        if self._error is not None:
            raise self._error

    def cancel(self) -> None:
        self._is_cancelled = True
        self._resumed.release()
        if self._thread.is_alive():
            self._thread.join()
        self._context.clear()  # it refers back to this, and the cycle collector is paused

    def _main(self) -> None:
        try:
            self._await_turn()
            self._body()
        except BaseException as error:  # `resume` raises it in the caller's thread
            self._error = error
        self._paused.release()

    def _pause(self, wait: Wait) -> None:
        self.wait = wait
        self._paused.release()
        self._await_turn()

    def _await_turn(self) -> None:
        self._resumed.acquire()
        if self._is_cancelled:
            raise _Cancelled


def run_apart(m: Machine, size: int, body: Callable[[], None]) -> None:
    """Run `body` once for each `size` threads of the workgroup."""
    threads, outer, options = range(m.threads), m.context(), m.options
    fibers = [_Coroutine(m, threads[first : first + size], body) for first in threads[::size]]
    try:
        _take_turns(m, fibers)
    finally:
        m.options = replace(options, max_steps=-1)  # after Ctrl-C, this stops the one that runs
        for fiber in fibers:
            fiber.cancel()
        m.options = options
        m.switch_to(outer)


def _take_turns(m: Machine, fibers: Sequence[_Coroutine]) -> None:
    queue = deque(fibers)
    while queue:
        ready = [each for each in queue if each.wait is None or each.wait.is_over()]
        ready = ready or [each for each in queue if each.wait and each.wait.is_poll]
        if not ready:
            raise _deadlock([(each.waves, each.wait) for each in fibers])
        queue.remove(fiber := ready[0])
        fiber.resume()
        if fiber.wait is not None:
            queue.append(fiber)


def block(m: Machine, wait: Wait) -> None:
    """Return when the wait is over."""
    if wait.is_over():
        return
    if m.fiber.pause is not None:
        m.spend(steps=2 * HEAVY)
        m.fiber.pause(wait)
    elif not wait.is_poll:
        raise _deadlock([(range(m.workgroup.clocks.waves), wait)])


def _deadlock(fibers: Sequence[tuple[range, Wait | None]]) -> RunError:
    roles = defaultdict[str, list[int]](list)
    for waves, wait in fibers:
        for wave in waves:
            if wait is None:
                doing = "ended"
            elif wave in wait.waves:
                doing = f"waiting in {place_of(wait.op)} for {wait.describe()}"
            else:
                doing = f"in lockstep with wave {wait.waves[0]}, and not run before it"
            roles[doing].append(wave)
    states = "; ".join(f"{_wave_list(waves)}: {doing}" for doing, waves in roles.items())
    first = next(wait for _, wait in fibers if wait is not None)
    return RunError(first.op, Undefined(f"deadlock: this wait can never end ({states})"))


def _wave_list(waves: Iterable[int]) -> str:
    first, *rest = waves
    if not rest:
        return f"wave {first}"
    if rest[-1] - first == len(rest):
        return f"waves {first} to {rest[-1]}"
    return "waves " + ", ".join(map(str, [first, *rest]))
