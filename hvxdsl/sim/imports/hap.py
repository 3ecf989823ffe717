"""Power votes, timers and VTCM. A vote is checked and accepted, but does not change the modelled clock."""

from __future__ import annotations

import itertools
import struct

from hvxdsl.errors import HvxError
from hvxdsl.sim import clock, poison
from hvxdsl.sim.faults import SimulationError
from hvxdsl.sim.hmx.unit import MatrixUnit
from hvxdsl.sim.imports.call import Import, ImportCall, store_word, thread_of
from hvxdsl.sim.memory import PAGE, Buffer, Memory

VTCM_BYTES = 8 << 20
_POWER_REQUEST_BYTES = 120
# Newer SDKs have a larger block, and pass its size to `compute_resource_attr_init_v2`.
_OLDEST_ATTRIBUTE_BYTES = 64
# The block is opaque to its user. Ours holds the size wanted, the address granted, the least size and page.
_ATTRIBUTES = struct.Struct("<IIII")
_WANTS_HMX = _ATTRIBUTES.size
_POWER_HMX, _UNSUPPORTED_VOTE = 13, -3


def _refusal() -> int:
    # Imported here because that package takes longer to load than all the firmware.
    from hvxdsl.skel.abi import BAD_PARAMETER

    return BAD_PARAMETER


def _ticks(call: ImportCall) -> int:
    return clock.ticks(thread_of(call))


def _power_get(call: ImportCall) -> int:
    """Every query that has a number for its answer gets the modelled core clock, in Hz."""
    _client, response = call.u32(), call.u32()
    if not response:
        return _refusal()
    store_word(call, response + 8, thread_of(call).timing.chip.hertz)
    return 0


def _clear_attributes(call: ImportCall, has_size: bool) -> int:
    attributes, size = call.u32(), call.u32() if has_size else _OLDEST_ATTRIBUTE_BYTES
    if size < _OLDEST_ATTRIBUTE_BYTES:
        return _refusal()
    call.array(attributes, "u1", size, write=True)[:] = 0
    return 0


def _want_vtcm(call: ImportCall, has_least_size: bool) -> int:
    attributes, size, page = call.u32(), call.u32(), call.u32()
    # The first version has a flag for a single page where the second has the least page.
    least, page = (call.u32(), page) if has_least_size else (0, size if page & 0xFF else 0)
    call.machine.write(attributes, _ATTRIBUTES.pack(size, 0, least or size, page))
    return 0


def _want_hmx(call: ImportCall) -> int:
    call.machine.write(call.u32() + _WANTS_HMX, bytes([call.u32() & 0xFF]))
    return 0


def _granted(call: ImportCall) -> tuple[int, int]:
    size, address, *_ = _ATTRIBUTES.unpack(call.machine.read(call.u32(), _ATTRIBUTES.size))
    return size, address


def _report_granted(call: ImportCall) -> int:
    size, address = _granted(call)
    store_word(call, call.u32(), address)
    store_word(call, call.u32(), size if address else 0)
    return 0


def _total_vtcm(call: ImportCall) -> int:
    store_word(call, call.u32(), VTCM_BYTES)
    store_word(call, call.u32(), 1)
    return 0


class Hap:
    def __init__(self, memory: Memory, unit: MatrixUnit) -> None:
        self._memory, self._unit = memory, unit
        self._vtcm: dict[int, Buffer] = {}
        self._contexts: dict[int, int] = {}
        self._context_ids = itertools.count(1)

    def _power_set(self, call: ImportCall) -> int:
        client, address = call.u32(), call.u32()
        if not address:
            return _refusal()
        request = call.machine.read(address, _POWER_REQUEST_BYTES)
        if request[0] == _POWER_HMX:
            if not thread_of(call).timing.chip.hmx_units:
                return _UNSUPPORTED_VOTE
            (self._unit.voters.add if request[8] else self._unit.voters.discard)(client)
        return 0

    def _withdraw_votes(self, call: ImportCall) -> int:
        self._unit.voters.discard(call.u32())
        return 0

    def _lock_hmx(self, call: ImportCall, locks: bool) -> int:
        unit, thread = self._unit, thread_of(call)
        holder = None if unit.holder is None or unit.holder.done else unit.holder
        if call.u32() != unit.context or (not locks and holder is not thread):
            return _refusal()
        if locks and holder is not None:
            hint = (
                "Whether a phone then waits or fails is not published. Take turns under a lock of your own."
            )
            raise SimulationError("hmx-lock", f"thread {holder.id} has the matrix unit locked", hint=hint)
        unit.hand_to(thread if locks else None)
        thread.state.spend(thread.timing.chip.hmx_lock)
        return 0

    def _available(self) -> int:
        return VTCM_BYTES - sum(buffer.size for buffer in self._vtcm.values())

    def _request(self, size: int, least_page: int) -> int:
        if not 0 < size <= self._available():
            return 0
        # Pages come in powers of four. The best fit is the largest that the block fills.
        best_fit = 1 << (size.bit_length() - 1 & ~1)
        page = None if least_page >= size else max(least_page, best_fit, PAGE)
        try:
            buffer = self._memory.allocate_vtcm(size, "VTCM", page)
        except HvxError:
            return 0
        self._memory.poison.fill(poison.VTCM, buffer.bytes)
        self._vtcm[buffer.address] = buffer
        return buffer.address

    def _request_directly(self, call: ImportCall) -> int:
        size, is_single_page = call.u32(), call.u32()
        return self._request(size, size if is_single_page else 0)

    def _release(self, address: int) -> int:
        if address not in self._vtcm:
            return _refusal()
        self._memory.free(self._vtcm.pop(address))
        return 0

    def _acquire(self, call: ImportCall) -> int:
        attributes = call.u32()
        wanted, _, least, page = _ATTRIBUTES.unpack(call.machine.read(attributes, _ATTRIBUTES.size))
        wants_hmx = call.machine.read(attributes + _WANTS_HMX, 1)[0]
        if wants_hmx and (self._unit.context is not None or not thread_of(call).timing.chip.hmx_units):
            return 0
        size = min(wanted, max(least, self._available()))
        address = self._request(size, page)
        if size and not address:
            return 0
        call.machine.write(attributes, _ATTRIBUTES.pack(size, address, least, page))
        context = next(self._context_ids)
        self._contexts[context] = address
        if wants_hmx:
            self._unit.context = context
        return context

    def _release_context(self, call: ImportCall) -> int:
        if (context := call.u32()) == self._unit.context:
            self._unit.context = self._unit.holder = None
        address = self._contexts.pop(context, None)
        return _refusal() if address is None else self._release(address) if address else 0

    def _query(self, call: ImportCall) -> int:
        call.u32()
        for size in (VTCM_BYTES, self._available()):
            store_word(call, call.u32(), size)
            if layout := call.u32():
                # The block's size, then a list of one kind of page: (its size, how many).
                call.machine.write(layout, struct.pack("<4I", size, 1, size, 1))
        return 0

    def _available_vtcm(self, call: ImportCall) -> int:
        for value in (self._available(), self._available(), 1):
            store_word(call, call.u32(), value)
        return 0

    def imports(self) -> dict[str, Import]:
        accepted = (
            "HAP_power_request",
            "HAP_power_request_abs",
            "HAP_setFARFRuntimeLoggingParams",
            "HAP_mem_set_grow_size",
            # No other client ever wants the VTCM, so what is granted is never taken back.
            "compute_resource_attr_set_serialize",
            "compute_resource_attr_set_cache_mode",
            "compute_resource_attr_set_release_callback",
            "compute_resource_check_release_request",
            "compute_resource_update_priority",
        )
        return {
            "HAP_power_set": self._power_set,
            **dict.fromkeys(("HAP_power_destroy", "HAP_power_destroy_client"), self._withdraw_votes),
            "compute_resource_attr_set_hmx_param": _want_hmx,
            "compute_resource_hmx_lock": lambda call: self._lock_hmx(call, True),
            "compute_resource_hmx_unlock": lambda call: self._lock_hmx(call, False),
            "HAP_power_get": _power_get,
            **dict.fromkeys(accepted, lambda call: 0),
            **dict.fromkeys(("HAP_perf_get_qtimer_count", "qurt_sysclock_get_hw_ticks"), _ticks),
            **dict.fromkeys(
                ("HAP_perf_get_pcycles", "qurt_get_core_pcycles"), lambda call: thread_of(call).state.cycles
            ),
            "HAP_perf_get_time_us": lambda call: clock.nanoseconds(thread_of(call)) // 1000,
            "compute_resource_attr_init": lambda call: _clear_attributes(call, False),
            "compute_resource_attr_init_v2": lambda call: _clear_attributes(call, True),
            "compute_resource_attr_set_vtcm_param": lambda call: _want_vtcm(call, False),
            "compute_resource_attr_set_vtcm_param_v2": lambda call: _want_vtcm(call, True),
            "compute_resource_attr_get_vtcm_ptr": lambda call: _granted(call)[1],
            "compute_resource_attr_get_vtcm_ptr_v2": _report_granted,
            "compute_resource_acquire": self._acquire,
            "compute_resource_release": self._release_context,
            **dict.fromkeys(
                ("compute_resource_acquire_cached", "compute_resource_release_cached"),
                lambda call: 0 if call.u32() in self._contexts else _refusal(),
            ),
            "compute_resource_query_VTCM": self._query,
            "HAP_request_VTCM": self._request_directly,
            "HAP_release_VTCM": lambda call: self._release(call.u32()),
            "HAP_query_total_VTCM": _total_vtcm,
            "HAP_query_avail_VTCM": self._available_vtcm,
        }
