"""The unit's state and instructions, and the faults that stand for what hangs or crashes a phone.

A multiply runs while its thread goes on, and any other instruction waits for it. A store holds the thread.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hvxdsl.isa import Form
from hvxdsl.sim.faults import SimulationError
from hvxdsl.sim.hmx import tiles
from hvxdsl.sim.hmx.conversion import Table, undescribed
from hvxdsl.sim.hmx.tiles import SIDE, TILE_BYTES, Array
from hvxdsl.sim.memory import Memory
from hvxdsl.sim.semantics import Control
from hvxdsl.sim.threads import Thread

_WINDOW_BYTES = 256 << 10
_VECTOR_BYTES, _TABLE_BYTES = 128, 256
_WEIGHT_BYTES = {"hf": 2048, "b": 1024, "n": 512}
_MOST_HALF_TILES, _MOST_BYTE_TILES = 32, 8
_IEEE_SPECIALS = 1 << 20  # Of USR.
_RETAIN, _KEEP_NEGATIVES = 1, 2
# OpenBLAS would share a larger product among threads, which on a busy host takes many times as long.
_ONE_THREAD_PRODUCTS = 1 << 18


class Issue(NamedTuple):
    """An instruction, with the values of its registers."""

    form: Form
    rs: int
    rt: int

    def has(self, modifier: str) -> bool:
        return f":{modifier}" in self.form.syntax

    @property
    def layout(self) -> str:
        return "hf" if ".hf" in self.form.syntax else "cm" if self.has("cm") else "ub"


class MatrixUnit:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self.voters: set[int] = set()
        self.context: int | None = None
        self.holder: Thread | None = None
        self._site = 0
        self._free_at = 0.0, 0.0  # On the holder's two clocks.
        self._forget()

    def _forget(self) -> None:
        # The current accumulator and the other, for floats and for integers.
        self._accumulators: dict[bool, list[Array]] = {}
        self._table: Table | None = None
        self._converted: Array | None = None

    def hand_to(self, thread: Thread | None) -> None:
        """Another process may have had the unit meanwhile, so nothing in it is known."""
        if self.holder is not None:
            self._wait(self.holder)
        self.holder, self._free_at = thread, (0, 0)
        self._forget()

    def run(self, thread: Thread, site: int, issues: Sequence[Issue]) -> None:
        if not self.voters:
            hint = "That hangs a phone's DSP until it restarts. Vote with HAP_power_set, type 13."
            raise SimulationError("hmx-power", "the matrix unit has no power vote", hint=hint)
        if self.holder is not thread:
            hint = "Acquire it with compute_resource_attr_set_hmx_param, and call compute_resource_hmx_lock."
            raise SimulationError("hmx-lock", "this thread has not locked the matrix unit", hint=hint)
        if thread.state.c[Control.USR] & _IEEE_SPECIALS:
            raise undescribed("HMX with bit 20 of usr set")
        self._site = site
        self._wait(thread)
        if len(issues) == 1:
            thread.state.spend(self._execute(thread, issues[0]))
        else:
            cycles, clock = self._multiply(thread, *issues), thread.state.clock
            # A product that has waited for the last starts within that one's final cycle.
            now, core = (
                free if round(free) == time else time
                for free, time in zip(self._free_at, (clock.now, clock.core), strict=True)
            )
            self._free_at = now + cycles, core + cycles

    def _wait(self, thread: Thread) -> None:
        clock = thread.state.clock
        clock.now, clock.core = (
            max(*pair) for pair in zip((clock.now, clock.core), map(round, self._free_at), strict=True)
        )

    def _operand(
        self, thread: Thread, address: int, size: int, alignment: int, *, write: bool = False
    ) -> Array:
        memory = self._memory
        if not memory.is_vtcm(address):
            raise memory.fault_at("not-vtcm", address, "an HMX operand at {place} is outside VTCM")
        if address % alignment:
            message = f"an HMX operand at {{place}} must be aligned to {alignment} bytes"
            hint = "A phone takes the low bits for other fields, or ignores them."
            raise memory.fault_at("misaligned", address, message, hint)
        if address % _WINDOW_BYTES + size > _WINDOW_BYTES:
            message = f"an HMX operand of {size} bytes at {{place}} crosses a multiple of 256 KiB"
            raise memory.fault_at(
                "hmx-boundary", address, message, "That has faulted a phone. Split it there."
            )
        content = memory.view(address, size, write=write)
        thread.timing.check_range(thread.state.clock, self._site, address, size, write=write)
        return content

    def _sums(self, is_float: bool) -> list[Array]:
        if is_float not in self._accumulators:
            hint = f"Run mxclracc{'.hf' * is_float} after each lock."
            raise SimulationError("uninitialised", "the accumulators have not been cleared", hint=hint)
        return self._accumulators[is_float]

    def _activations(self, thread: Thread, issue: Issue) -> Array:
        """Above its low 11 bits, Rt is the distance to the last tile. They hold the last channel."""
        address, further, layout = issue.rs, issue.rt & -TILE_BYTES, issue.layout
        channels = (issue.rt >> 2 * (layout != "cm") & SIDE - 1) + 1
        if channels < SIDE and (layout == "hf" or channels % 4 or issue.has("deep")):
            raise undescribed(f"an activation of {channels} channels")
        if issue.has("single") and (skipped := address & TILE_BYTES - _VECTOR_BYTES):
            if layout != "cm" or ~issue.rt & TILE_BYTES - 1:
                raise undescribed("a row offset, other than with :cm and 0x7ff in Rt,")
            places = (address - skipped, address - skipped + further & 0xFFFF_FFFF)
            if len({place // _WINDOW_BYTES for place in places}) > 1:
                message = "the two tiles of an activation at {place} have a multiple of 256 KiB between them"
                raise self._memory.fault_at("hmx-boundary", address, message, "That has faulted a phone.")
            both = np.concatenate([self._operand(thread, place, TILE_BYTES, TILE_BYTES) for place in places])
            return tiles.activations(both[skipped:][:TILE_BYTES].tobytes(), layout)
        count = further // TILE_BYTES + 1 if issue.has("deep") else 1
        if count > (most := _MOST_HALF_TILES if layout == "hf" else _MOST_BYTE_TILES):
            message = f"the activation is {count} tiles deep, but only {most} are known to work"
            raise SimulationError("unsupported", message, hint="Further packets add to the same sums.")
        matrix = tiles.activations(
            self._operand(thread, address, count * TILE_BYTES, TILE_BYTES).tobytes(), layout
        )
        return matrix[:, : count * channels]

    def _multiply(self, thread: Thread, activation: Issue, weight: Issue) -> float:
        is_float, kind = activation.layout == "hf", weight.form.syntax.split()[0].partition(".")[2]
        if is_float != (kind == "hf"):
            raise undescribed("a product of floats with integers")
        left, blocks = self._activations(thread, activation), 1 + weight.has("deep")
        depth = left.shape[1]
        if (blocks > 1 and depth != SIDE) or depth * _WEIGHT_BYTES[kind] % (SIDE * _VECTOR_BYTES):
            raise undescribed(f"this weight with a depth of {depth}")
        size = blocks * depth * _WEIGHT_BYTES[kind] // SIDE
        if (weight.rt | _VECTOR_BYTES - 1) + 1 < size:
            raise undescribed(f"a weight whose Rt is {weight.rt}, when the activation needs {size} bytes,")
        right = tiles.weights(self._operand(thread, weight.rs, size, _VECTOR_BYTES).tobytes(), kind)
        for block, sums in enumerate(self._sums(is_float)[:blocks]):
            own, step = right[block * depth :][:depth], _ONE_THREAD_PRODUCTS // sums.size
            for first in range(0, depth, step):
                sums += left[:, first : first + step] @ own[first : first + step]
        chip = thread.timing.chip
        each = chip.hmx_f16 * blocks if is_float else chip.hmx_u8_deep if blocks > 1 else chip.hmx_u8
        return float(each * -(-depth // SIDE))

    def _execute(self, thread: Thread, issue: Issue) -> int:
        """Gives the cycles for which it holds the thread."""
        name, is_float = issue.form.name.removeprefix("M8_"), issue.layout == "hf"
        if name.startswith("mxclracc"):
            self._accumulators[is_float] = list(np.zeros((2, SIDE if is_float else 2 * SIDE, SIDE)))
            return 0
        if name == "mxswap":
            self._sums(False).reverse()
            return 0
        if name in ("mxmem_bias", "mxmem2_bias"):
            size = _TABLE_BYTES if name == "mxmem2_bias" else _VECTOR_BYTES
            words = self._operand(thread, issue.rs, size, size).view("<u4")
            self._table = Table.of(words.tobytes())
            return size // _VECTOR_BYTES
        if name == "mxmem2_st_bias":
            words = self._loaded_table().words
            if words.nbytes < _TABLE_BYTES:
                raise undescribed("storing a table that `bias = mxmem` loaded")
            self._operand(thread, issue.rs, _TABLE_BYTES, _TABLE_BYTES, write=True).view("<u4")[:] = words
            return _TABLE_BYTES // _VECTOR_BYTES
        if name.startswith("cvt"):
            if not is_float or issue.rs > _RETAIN | _KEEP_NEGATIVES:
                raise undescribed(f"`{issue.form.syntax}` with {issue.rs:#x}")
            self._converted = self._convert(issue, bool(issue.rs & _RETAIN), bool(issue.rs & _KEEP_NEGATIVES))
            return 0
        if issue.rt >= TILE_BYTES:
            raise undescribed("a store over two tiles")
        content = self._converted if name == "mxmem" else self._convert(issue, issue.has("retain"), True)
        if content is None:
            raise SimulationError(
                "uninitialised", "nothing has been converted", hint="Run `cvt.hf = acc(Rs)`."
            )
        self._operand(thread, issue.rs, TILE_BYTES, TILE_BYTES, write=True)[:] = content
        return thread.timing.chip.hmx_store

    def _loaded_table(self) -> Table:
        if self._table is None:
            hint = "Run `bias = mxmem2(Rs)` after each lock."
            raise SimulationError("uninitialised", "no bias table has been loaded", hint=hint)
        return self._table

    def _convert(self, issue: Issue, retains: bool, keeps_negatives: bool) -> Array:
        table, sums = self._loaded_table(), self._sums(issue.layout == "hf")
        if issue.layout == "hf":
            result = table.to_halves(sums[0], keeps_negatives=keeps_negatives)
        else:
            result = table.to_bytes(sums[0], saturates=issue.has("sat"))
        if not retains:
            sums[0][:] = 0
            sums.reverse()
        return tiles.laid_out(result, issue.layout)
