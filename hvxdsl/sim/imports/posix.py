"""POSIX threads, semaphores and clocks, on top of QuRT's."""

from __future__ import annotations

import struct

from hvxdsl.errors import HvxError
from hvxdsl.sim import clock
from hvxdsl.sim.imports.call import Import, ImportCall, load_word, store_word, thread_of
from hvxdsl.sim.imports.qurt import Qurt
from hvxdsl.sim.imports.variables import EAGAIN, EBUSY, EINVAL, ESRCH
from hvxdsl.sim.memory import PAGE, Buffer, Memory
from hvxdsl.sim.threads import Blocking

# These numbers are QuRT's, where Linux has others.
_DEFAULT_STACK_BYTES, _LARGEST_STACK = 16384, 1 << 20
_RECURSIVE = 2
# The start of a thread's attributes: its stack's address and size.
_ATTRIBUTES = struct.Struct("<I4xI")
# Every call from the host seems to come from one thread. No worker has this number.
_CALLER = 1
_HINTS = (
    *("attr_destroy", "attr_setdetachstate", "attr_setschedparam", "attr_setthreadname", "detach"),
    *("mutexattr_destroy", "mutexattr_setprotocol", "condattr_init", "condattr_destroy"),
)


def _store(call: ImportCall, content: bytes) -> int:
    call.machine.write(call.u32(), content)
    return 0


def _set_stack(call: ImportCall, has_address: bool) -> int:
    attributes, stack, size = call.u32(), call.u32() if has_address else 0, call.u32()
    if not 0 < size <= _LARGEST_STACK:
        return EINVAL
    call.machine.write(attributes, _ATTRIBUTES.pack(stack, size))
    return 0


def _set_word(call: ImportCall) -> int:
    store_word(call, call.u32(), call.u32())
    return 0


def _clock_gettime(call: ImportCall) -> int:
    call.u32()
    return _store(call, struct.pack("<2I", *divmod(clock.nanoseconds(thread_of(call)), clock.NANOSECONDS)))


class Posix:
    def __init__(self, qurt: Qurt, memory: Memory) -> None:
        self._qurt = qurt
        self._memory = memory
        self._stacks: dict[int, Buffer] = {}

    def _new_stack(self, size: int) -> Buffer:
        workers = self._qurt.workers
        for ended in [number for number in self._stacks if number not in workers or workers[number].done]:
            self._memory.free(self._stacks.pop(ended))
        stack = self._memory.allocate(size, "pthread stack", guard=16 * PAGE)
        stack.is_stack = True
        return stack

    def _create(self, call: ImportCall) -> int:
        id_address, attributes, entry, argument = call.u32(), call.u32(), call.u32(), call.u32()
        stack, size = 0, _DEFAULT_STACK_BYTES
        if attributes:
            stack, size = _ATTRIBUTES.unpack(call.machine.read(attributes, _ATTRIBUTES.size))
        if not size or not self._qurt.has_room(call):
            return EAGAIN
        try:
            ours = None if stack else self._new_stack(size)
        except HvxError:
            return EAGAIN
        thread = self._qurt.start(call, entry, argument, ours.address if ours else stack, size)
        if ours:
            self._stacks[thread.id] = ours
        store_word(call, id_address, thread.id)
        return 0

    def _join(self, call: ImportCall) -> Blocking:
        worker, result = self._qurt.workers.get(call.u32()), call.u32()
        if worker is None:
            return ESRCH
        yield lambda: worker.done
        self._qurt.workers.pop(worker.id, None)
        thread_of(call).wake(worker.release())
        store_word(call, result, worker.state.r[0])
        return 0

    def _identify(self, call: ImportCall) -> int:
        number = thread_of(call).id
        return number if number in self._qurt.workers else _CALLER

    def _initialise_mutex(self, call: ImportCall) -> int:
        mutex, attributes = self._qurt.renew(call, call.u32()), call.u32()
        mutex.recursive = bool(attributes) and load_word(call, attributes) == _RECURSIVE
        return 0

    def _initialise_count(self, call: ImportCall) -> int:
        """A barrier or a semaphore, whose count is the third argument."""
        shared, _ = self._qurt.renew(call, call.u32()), call.u32()
        shared.value = call.u32()
        return 0

    def _lock(self, call: ImportCall, may_wait: bool) -> Blocking | int:
        mutex, thread = self._qurt.shared(call), thread_of(call)
        if may_wait or mutex.is_free(thread, mutex.recursive):
            return mutex.take(thread, mutex.recursive)
        return EBUSY

    def _unlock(self, call: ImportCall) -> int:
        self._qurt.shared(call).give(thread_of(call))
        return 0

    def _wake(self, call: ImportCall, everyone: bool) -> int:
        condition = self._qurt.shared(call)
        condition.wake(thread_of(call), len(condition.waiters) if everyone else 1)
        return 0

    def _barrier_wait(self, call: ImportCall) -> Blocking:
        is_last = yield from self._qurt.barrier_wait(call)
        return -1 if is_last else 0

    def _once(self, call: ImportCall) -> Blocking:
        flag, function = call.u32(), call.u32()
        lock = self._qurt.shared_at(call, flag)
        yield from lock.take(thread_of(call), recursive=False)
        if not load_word(call, flag):
            call.machine.call(function)
            store_word(call, flag, 1)
        lock.give(thread_of(call))
        return 0

    def _post(self, call: ImportCall) -> int:
        semaphore = self._qurt.shared(call)
        semaphore.value += 1
        semaphore.change(thread_of(call))
        return 0

    def imports(self) -> dict[str, Import]:
        qurt = self._qurt.imports()
        return {
            **{f"pthread_{name}": lambda call: 0 for name in _HINTS},
            "pthread_attr_init": lambda call: _store(call, _ATTRIBUTES.pack(0, _DEFAULT_STACK_BYTES)),
            "pthread_attr_setstacksize": lambda call: _set_stack(call, False),
            "pthread_attr_setstack": lambda call: _set_stack(call, True),
            "pthread_create": self._create,
            "pthread_join": self._join,
            "pthread_exit": qurt["qurt_thread_exit"],
            "pthread_self": self._identify,
            "pthread_equal": lambda call: int(call.u32() == call.u32()),
            "pthread_once": self._once,
            "pthread_mutexattr_init": lambda call: _store(call, bytes(4)),
            "pthread_mutexattr_settype": _set_word,
            "pthread_mutex_init": self._initialise_mutex,
            "pthread_mutex_lock": lambda call: self._lock(call, True),
            "pthread_mutex_trylock": lambda call: self._lock(call, False),
            "pthread_mutex_unlock": self._unlock,
            "pthread_cond_init": qurt["qurt_cond_init"],
            "pthread_cond_wait": qurt["qurt_cond_wait"],
            "pthread_cond_signal": lambda call: self._wake(call, False),
            "pthread_cond_broadcast": lambda call: self._wake(call, True),
            "pthread_barrier_wait": self._barrier_wait,
            **dict.fromkeys(("pthread_barrier_init", "sem_init"), self._initialise_count),
            **dict.fromkeys(
                ("pthread_mutex_destroy", "pthread_cond_destroy", "pthread_barrier_destroy", "sem_destroy"),
                qurt["qurt_mutex_destroy"],
            ),
            "sem_wait": qurt["qurt_sem_down"],
            "sem_trywait": qurt["qurt_sem_try_down"],
            "sem_post": self._post,
            "clock_gettime": _clock_gettime,
            "usleep": lambda call: clock.sleep(thread_of(call), call.u32()),
        }
