"""QuRT's threads and their synchronisation.

The objects' state is kept here, by address. Each remembers when it last changed on the modelled clock, and
a thread that waited for it goes on no earlier than that.
"""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from hvxdsl.sim import clock
from hvxdsl.sim.faults import SimulationError
from hvxdsl.sim.imports.call import Import, ImportCall, load_word, store_word, thread_of
from hvxdsl.sim.processor import Processor
from hvxdsl.sim.threads import CALL_PRIORITY, Blocking, Condition, Thread
from hvxdsl.sim.timing.model import Moment

# A thread's name, priority, and the size and address of its stack.
_ATTRIBUTES = struct.Struct("<16s2xH4xII4x")
_OK, _FATAL, _NO_THREAD = 0, -1, 30
_WAIT_FOR_ALL = 1
# One for each HVX context, which is what a pool of workers wants to know.
_HARDWARE_THREADS = 4
# The second byte counts contexts of 128 bytes, and the first those of 64.
_UNITS_SHIFT = 8
_HVX_MODE_128 = 1
_MOST_THREADS = 256


@dataclass
class Shared:
    """A mutex, barrier, signal, semaphore, condition or futex."""

    # A mutex's depth, a barrier's size, a signal's bits or a semaphore's count.
    value: int = 0
    owner: Thread | None = None
    # In the order in which they came.
    waiters: list[Thread] = field(default_factory=list)
    changed_at: Moment = field(default_factory=Moment)
    # A POSIX mutex says this of itself, where QuRT has two sets of functions.
    recursive: bool = False

    def change(self, thread: Thread) -> None:
        self.changed_at = self.changed_at.latest(thread.release())

    def wait(self, thread: Thread, condition: Condition) -> Blocking:
        while not condition():
            yield condition
        thread.wake(self.changed_at)
        return None

    def queue(self) -> list[Thread]:
        """The waiters in the order in which they go on: by priority, and then first come."""
        return sorted((each for each in self.waiters if not each.done), key=lambda each: each.priority)

    def ahead_of(self, thread: Thread) -> int:
        queue = self.queue()
        return queue.index(thread) if thread in queue else len(queue)

    def wait_in_turn(self, thread: Thread, condition: Condition) -> Blocking:
        self.waiters.append(thread)
        yield from self.wait(thread, condition)
        self.waiters.remove(thread)
        return None

    def is_free(self, thread: Thread, recursive: bool) -> bool:
        if self.owner is None or self.owner.faulted:
            return not self.ahead_of(thread)
        return recursive and self.owner is thread

    def has_share_for(self, thread: Thread) -> bool:
        """Whether a semaphore's count reaches to this thread."""
        return self.value > self.ahead_of(thread)

    def take(self, thread: Thread, recursive: bool) -> Blocking:
        yield from self.wait_in_turn(thread, lambda: self.is_free(thread, recursive))
        self.value = self.value + 1 if self.owner is thread else 1
        self.owner = thread
        return _OK

    def give(self, thread: Thread) -> None:
        if self.owner is None:
            raise SimulationError("bad-unlock", "the mutex is not locked")
        self.change(thread)
        self.value -= 1
        if not self.value:
            self.owner = None

    def sleep(self, thread: Thread) -> Blocking:
        self.waiters.append(thread)
        yield lambda: thread not in self.waiters
        return _OK

    def wake(self, waker: Thread, count: int) -> int:
        woken, moment = self.queue()[:count], waker.release()
        for thread in woken:
            self.waiters.remove(thread)
            thread.wake(moment)
        return len(woken)


def _report_hardware_threads(call: ImportCall) -> int:
    store_word(call, call.u32(), _HARDWARE_THREADS)
    return _OK


def _get_name(call: ImportCall) -> None:
    address, room = call.u32(), call.u32() & 0xFF
    if room:
        call.machine.write(address, thread_of(call).name[: room - 1] + b"\0")


def _sleep(call: ImportCall) -> int:
    return clock.sleep(thread_of(call), min(call.u64(), 1 << 32))


def _exit(call: ImportCall) -> None:
    thread = thread_of(call)
    thread.done = thread.exited = True


class Qurt:
    def __init__(self, processor: Processor) -> None:
        self._processor = processor
        self.workers: dict[int, Thread] = {}
        self._objects: defaultdict[int, Shared] = defaultdict(Shared)

    def has_room(self, call: ImportCall) -> bool:
        limit = _MOST_THREADS if call.machine.thread_limit is None else call.machine.thread_limit
        return sum(not thread.done for thread in self.workers.values()) < limit

    def start(self, call: ImportCall, entry: int, argument: int, stack: int, stack_bytes: int) -> Thread:
        self._processor.poison_stack(self._processor.memory.view(stack, stack_bytes, write=True))
        creator = thread_of(call)
        creator.state.spend(creator.timing.chip.thread_creation)
        thread = self._processor.start_thread(entry, [argument], stack + stack_bytes & -8, stack)
        self.workers[thread.id] = thread
        return thread

    def _create(self, call: ImportCall) -> int:
        id_address, attributes, entry, argument = call.u32(), call.u32(), call.u32(), call.u32()
        name, priority, stack_bytes, stack = _ATTRIBUTES.unpack(
            call.machine.read(attributes, _ATTRIBUTES.size)
        )
        if not stack or not stack_bytes or not self.has_room(call):
            return _FATAL
        thread = self.start(call, entry, argument, stack, stack_bytes)
        thread.name, thread.priority = name.partition(b"\0")[0], priority
        store_word(call, id_address, thread.id)
        return _OK

    def _named_thread(self, call: ImportCall) -> Thread | None:
        number = call.u32()
        return next((thread for thread in self._processor.threads if thread.id == number), None)

    def _get_priority(self, call: ImportCall) -> int:
        # An id that is no longer running may be that of an earlier call.
        return thread.priority if (thread := self._named_thread(call)) else CALL_PRIORITY

    def _set_priority(self, call: ImportCall) -> int:
        if thread := self._named_thread(call):
            thread.priority = call.u32() & 0xFFFF
        return _OK

    def _join(self, call: ImportCall) -> Blocking:
        worker, status, caller = self.workers.get(call.u32()), call.u32(), thread_of(call)
        if worker is None:
            return _NO_THREAD
        # As on a phone, a thread that has already ended is gone, and its status with it.
        was_gone = worker.done and worker.state.cycles <= caller.state.cycles
        yield lambda: worker.done
        self.workers.pop(worker.id, None)
        caller.wake(worker.release())
        if was_gone:
            return _NO_THREAD
        store_word(call, status, worker.state.r[0])
        return _OK

    def shared_at(self, call: ImportCall, address: int) -> Shared:
        call.machine.read(address, 4)
        return self._objects[address]

    def shared(self, call: ImportCall) -> Shared:
        """The object that the call's next argument points to."""
        return self.shared_at(call, call.u32())

    def renew(self, call: ImportCall, address: int) -> Shared:
        call.machine.write(address, bytes(4))
        self._objects[address] = Shared()
        return self._objects[address]

    def _initialise(self, value: Callable[[ImportCall], int]) -> Import:
        def initialise(call: ImportCall) -> int:
            shared = self.renew(call, call.u32())
            shared.value = value(call)
            return _OK

        return initialise

    def _destroy(self, call: ImportCall) -> int:
        self._objects.pop(call.u32(), None)
        return _OK

    def _mutex_imports(self, prefix: str, recursive: bool) -> dict[str, Import]:
        def try_lock(call: ImportCall) -> object:
            mutex, thread = self.shared(call), thread_of(call)
            return mutex.take(thread, recursive) if mutex.is_free(thread, recursive) else 1

        return {
            f"{prefix}_init": self._initialise(lambda call: 0),
            f"{prefix}_destroy": self._destroy,
            f"{prefix}_lock": lambda call: self.shared(call).take(thread_of(call), recursive),
            f"{prefix}_try_lock": try_lock,
            f"{prefix}_unlock": lambda call: self.shared(call).give(thread_of(call)),
        }

    def barrier_wait(self, call: ImportCall) -> Blocking:
        barrier, thread = self.shared(call), thread_of(call)
        barrier.change(thread)
        if len(barrier.queue()) + 1 < barrier.value:
            return (yield from barrier.sleep(thread))
        thread.acquire(barrier.changed_at)
        barrier.wake(thread, barrier.value)
        # One thread is told that it was the last.
        return 1

    def _signal_wait(self, call: ImportCall, mode: Callable[[ImportCall], int]) -> Blocking:
        signal, mask, wants_all = self.shared(call), call.u32(), mode(call) & _WAIT_FOR_ALL
        yield from signal.wait(
            thread_of(call), lambda: signal.value & mask == mask if wants_all else signal.value & mask
        )
        return signal.value

    def _update(self, combine: Callable[[int, int], int]) -> Import:
        def update(call: ImportCall) -> int:
            shared = self.shared(call)
            before, shared.value = shared.value, combine(shared.value, call.u32())
            shared.change(thread_of(call))
            return before

        return update

    def _value(self, call: ImportCall) -> int:
        shared = self.shared(call)
        thread_of(call).acquire(shared.changed_at)
        return shared.value

    def _semaphore_down(self, call: ImportCall) -> Blocking:
        semaphore, thread = self.shared(call), thread_of(call)
        yield from semaphore.wait_in_turn(thread, lambda: semaphore.has_share_for(thread))
        semaphore.value -= 1
        return _OK

    def _semaphore_try_down(self, call: ImportCall) -> int:
        semaphore = self.shared(call)
        if not semaphore.has_share_for(thread_of(call)):
            return _FATAL
        thread_of(call).acquire(semaphore.changed_at)
        semaphore.value -= 1
        return _OK

    def _condition_wait(self, call: ImportCall) -> Blocking:
        condition, mutex, thread = self.shared(call), self.shared(call), thread_of(call)
        mutex.give(thread)
        yield from condition.sleep(thread)
        return (yield from mutex.take(thread, False))

    def _futex_wait(self, call: ImportCall) -> Blocking:
        address, expected = call.u32(), call.u32()
        if load_word(call, address) != expected:
            return _FATAL
        return (yield from self._objects[address].sleep(thread_of(call)))

    def _waker(self, count: Callable[[ImportCall], int]) -> Import:
        return lambda call: self.shared(call).wake(thread_of(call), count(call))

    def imports(self) -> dict[str, Import]:
        signals: dict[str, Import] = {
            "init": self._initialise(lambda call: 0),
            "destroy": self._destroy,
            "set": self._update(lambda bits, mask: bits | mask),
            "clear": self._update(lambda bits, mask: bits & ~mask),
            "get": self._value,
        }
        return {
            "qurt_thread_create": self._create,
            "qurt_thread_join": self._join,
            "qurt_thread_exit": _exit,
            "qurt_thread_get_id": lambda call: thread_of(call).id,
            "qurt_thread_get_name": _get_name,
            "qurt_thread_get_priority": self._get_priority,
            "qurt_thread_set_priority": self._set_priority,
            **dict.fromkeys(("qurt_timer_sleep", "qurt_sleep", "HAP_timer_sleep"), _sleep),
            **dict.fromkeys(
                ("qurt_hvx_lock", "qurt_hvx_try_lock", "qurt_hvx_unlock", "qurt_mem_cache_clean"),
                lambda call: _OK,
            ),
            "qurt_hvx_cancel_reserve": lambda call: _OK,
            "qurt_hvx_reserve": lambda call: min(call.u32() or _HARDWARE_THREADS, _HARDWARE_THREADS),
            "qurt_hvx_get_mode": lambda call: _HVX_MODE_128,
            "qurt_sysenv_get_max_hw_threads": _report_hardware_threads,
            "qurt_hvx_get_units": lambda call: call.machine.chip.hvx_contexts << _UNITS_SHIFT,
            **self._mutex_imports("qurt_mutex", False),
            **self._mutex_imports("qurt_rmutex", True),
            **self._mutex_imports("qurt_rmutex2", True),
            **self._mutex_imports("qurt_pimutex", True),
            "qurt_barrier_init": self._initialise(ImportCall.u32),
            "qurt_barrier_destroy": self._destroy,
            "qurt_barrier_wait": self.barrier_wait,
            **{
                f"qurt_{kind}_{name}": signals[name]
                for kind in ("signal", "signal2", "anysignal")
                for name in signals
            },
            **dict.fromkeys(
                ("qurt_signal_wait", "qurt_signal2_wait"),
                lambda call: self._signal_wait(call, ImportCall.u32),
            ),
            "qurt_signal_wait_all": lambda call: self._signal_wait(call, lambda _: _WAIT_FOR_ALL),
            **dict.fromkeys(
                ("qurt_signal_wait_any", "qurt_anysignal_wait"),
                lambda call: self._signal_wait(call, lambda _: 0),
            ),
            "qurt_sem_init": self._initialise(lambda call: 1),
            "qurt_sem_init_val": self._initialise(lambda call: call.u32() & 0xFFFF),
            "qurt_sem_destroy": self._destroy,
            "qurt_sem_add": self._update(lambda count, more: count + more),
            "qurt_sem_up": self._update(lambda count, _: count + 1),
            "qurt_sem_get_val": self._value,
            "qurt_sem_down": self._semaphore_down,
            "qurt_sem_try_down": self._semaphore_try_down,
            "qurt_cond_init": self._initialise(lambda call: 0),
            "qurt_cond_destroy": self._destroy,
            "qurt_cond_wait": self._condition_wait,
            "qurt_cond_signal": self._waker(lambda call: 1),
            "qurt_cond_broadcast": self._waker(lambda call: _MOST_THREADS),
            "qurt_futex_wait": self._futex_wait,
            "qurt_futex_wake": self._waker(ImportCall.u32),
        }
