"""The allocator. Each block is a buffer between guards, so an overrun or a use after `free` is a fault."""

from __future__ import annotations

from hvxdsl.errors import HvxError
from hvxdsl.sim import poison
from hvxdsl.sim.faults import SimulationError
from hvxdsl.sim.imports.call import Import, ImportCall, store_word, text_at
from hvxdsl.sim.imports.variables import EINVAL, ENOMEM
from hvxdsl.sim.memory import PAGE, Buffer, Memory

# Only this much of a block is poisoned, so that a huge one costs the host only what the guest touches.
_FILLED_BYTES = 1 << 20
_AEE_ENOMEMORY = 2
_LARGEST_BLOCK = 1 << 30
# The optional parameters of C++'s new and delete, as their mangled names spell them.
_ALIGNED, _NOTHROW = "St11align_val_t", "RKSt9nothrow_t"


class Heap:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._blocks: dict[int, Buffer] = {}

    def _allocate(self, size: int, alignment: int = PAGE, is_zeroed: bool = False) -> int:
        if size > _LARGEST_BLOCK or alignment & alignment - 1:
            return 0
        try:
            address = self._memory.find_room(size, max(alignment, PAGE), guard=PAGE)
        except HvxError:
            return 0
        self._blocks[address] = self._memory.map(address, size, "heap block", writable=True)
        if not is_zeroed:
            self._memory.poison.fill(poison.HEAP, self._blocks[address].bytes[:_FILLED_BYTES])
        return address

    def _block(self, address: int) -> Buffer:
        if address not in self._blocks:
            raise SimulationError("bad-free", f"{address:#x} is not an allocated block, or is already freed")
        return self._blocks[address]

    def _free(self, address: int) -> int:
        if address:
            self._memory.free(self._block(address))
            del self._blocks[address]
        return 0

    def _realloc(self, call: ImportCall) -> int:
        old, size = call.u32(), call.u32()
        kept = self._block(old).bytes[:size] if old else None
        new = self._allocate(size)
        if new and kept is not None:
            for start in range(0, len(kept), _FILLED_BYTES):
                piece = kept[start : start + _FILLED_BYTES]
                if not start or piece.any():
                    self._blocks[new].bytes[start : start + len(piece)] = piece
            self._free(old)
        return new

    def _memalign(self, call: ImportCall) -> int:
        alignment = call.u32()
        return self._allocate(call.u32(), alignment)

    def _posix_memalign(self, call: ImportCall) -> int:
        result, alignment, size = call.u32(), call.u32(), call.u32()
        if alignment < 4 or alignment & alignment - 1:
            return EINVAL
        if not (address := self._allocate(size, alignment)):
            return ENOMEM
        store_word(call, result, address)
        return 0

    def _hap_malloc(self, call: ImportCall) -> int:
        address = self._allocate(call.u32())
        store_word(call, call.u32(), address)
        return 0 if address else _AEE_ENOMEMORY

    def _duplicate(self, call: ImportCall, text: bytes) -> int:
        text += b"\0"
        if address := self._allocate(len(text)):
            call.machine.write(address, text)
        return address

    def _operator_new(self, options: str) -> Import:
        def new(call: ImportCall) -> int:
            size = call.u32()
            address = self._allocate(size, call.u32() if _ALIGNED in options else PAGE)
            if not address and _NOTHROW not in options:
                raise SimulationError("abort", f"no room for {size:,} bytes, so new throws std::bad_alloc")
            return address

        return new

    def imports(self) -> dict[str, Import]:
        variants = ("", _ALIGNED, _NOTHROW, _ALIGNED + _NOTHROW)
        deletes = (f"_Zd{kind}Pv{options}" for kind in "la" for options in (*variants, "j", "j" + _ALIGNED))
        return {
            **{f"_Zn{kind}j{options}": self._operator_new(options) for kind in "wa" for options in variants},
            **dict.fromkeys(("malloc", "qurt_malloc"), lambda call: self._allocate(call.u32())),
            **dict.fromkeys(("free", "qurt_free", "HAP_free", *deletes), lambda call: self._free(call.u32())),
            **dict.fromkeys(
                ("calloc", "qurt_calloc"),
                lambda call: self._allocate(call.u32() * call.u32(), is_zeroed=True),
            ),
            **dict.fromkeys(("realloc", "qurt_realloc"), self._realloc),
            **dict.fromkeys(("memalign", "aligned_alloc"), self._memalign),
            "posix_memalign": self._posix_memalign,
            "HAP_malloc": self._hap_malloc,
            "strdup": lambda call: self._duplicate(call, call.string()),
            "strndup": lambda call: self._duplicate(call, text_at(call, call.u32(), call.u32())),
        }
