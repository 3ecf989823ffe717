"""What an instruction's meaning needs from the engine that translates its packet."""

from __future__ import annotations

from abc import ABC, abstractmethod
from enum import IntEnum
from typing import Literal, NamedTuple

from hvxdsl.sim.semantics.values import U8, U32, VECTOR, Builder, Type, Value

File = Literal["R", "P", "C", "V", "Q"]

# A vector predicate is held as a vector whose every byte is 0x00 or 0xff.
REGISTER_TYPES: dict[File, Type] = {"R": U32, "P": U8, "C": U32, "V": VECTOR, "Q": VECTOR}


class Control(IntEnum):
    """The numbers of file "C". PREDICATES and PC never reach the engine, and the counters are only read."""

    SA0 = 0
    LC0 = 1
    SA1 = 2
    LC1 = 3
    PREDICATES = 4
    M0 = 6
    M1 = 7
    USR = 8
    PC = 9
    UGP = 10
    GP = 11
    CS0 = 12
    CS1 = 13
    UPCYCLELO = 14
    UPCYCLEHI = 15
    FRAMELIMIT = 16
    FRAMEKEY = 17
    PKTCOUNTLO = 18
    PKTCOUNTHI = 19
    UTIMERLO = 30
    UTIMERHI = 31


# V registers beyond the architectural ones, through which the instructions of a packet talk. A gather
# leaves its data and byte mask for `vtmp.new`; a `.tmp` load leaves its data for a histogram.
GATHERED, GATHERED_MASK, LOADED = 32, 33, 34


class Part(NamedTuple):
    """One register of an operand of the current instruction.

    Part 0 is the low half of a pair's value, which in a reversed vector pair is the odd register.
    """

    operand: str
    part: int = 0


Register = Part | int


class Context(ABC):
    """The current instruction of a packet under translation.

    Meanings emit straight-line code into `ir`. Their writes, stores and branches take effect when the packet
    ends. `when` is a BOOL, or None for always. The engine runs `.cur` and `.tmp` producers and gathers first,
    and the producer of every `.new` operand before its consumer.
    """

    ir: Builder
    # Does the packet hold a gather? Its `.new` vector store then stores what was gathered.
    has_gather: bool = False

    @abstractmethod
    def packet_address(self) -> Value:
        """A U32."""

    @abstractmethod
    def next_address(self) -> Value:
        """The address of the packet after this one in memory, a U32."""

    @abstractmethod
    def immediate(self, operand: str) -> Value:
        """A U32, with its extender and scale applied. A branch target is an absolute address."""

    @abstractmethod
    def constant(self, operand: str) -> int:
        """An immediate or a register's number, where the code to emit depends on it."""

    @abstractmethod
    def is_extended(self) -> Value:
        """A BOOL: does the instruction have a constant extender?"""

    @abstractmethod
    def read(self, file: File, register: Register, new: bool = False) -> Value:
        """One register, of its `REGISTER_TYPES` type: as the packet began or, if `new`, as written so far."""

    @abstractmethod
    def write(self, file: File, register: Register, value: Value, when: Value | None = None) -> None:
        """Several writes of one P register in a packet are ANDed."""

    @abstractmethod
    def forward(self, register: Register, value: Value, when: Value | None = None) -> None:
        """Make the rest of this packet read `value` from a V register, without writing it."""

    @abstractmethod
    def set_status(self, bits: Value) -> None:
        """OR a U32 into USR, after any write of it."""

    @abstractmethod
    def load(self, address: Value, type_: Type, when: Value | None = None, aligned: bool = True) -> Value:
        """A U8, U16, U32, U64 or VECTOR. If `when` is false, nothing is checked and the value is arbitrary.

        `address` is as the program computed it. The engine drops the low bits of an `aligned` vector's, or
        reports them; an `aligned` scalar at a misaligned address is a fault. Any other scalar is an element
        of a gather or scatter.
        """

    @abstractmethod
    def store(
        self,
        address: Value,
        value: Value,
        when: Value | None = None,
        aligned: bool = True,
        mask: Value | None = None,
    ) -> None:
        """The counterpart of `load`. `mask` has the value's type, and 0xff in each byte to be written."""

    @abstractmethod
    def load_locked(self, address: Value, type_: Type) -> Value:
        """A load that reserves its address."""

    @abstractmethod
    def store_conditional(self, address: Value, value: Value) -> Value:
        """Store if the reservation holds, and tell by a BOOL whether it did."""

    @abstractmethod
    def branch(self, target: Value, when: Value | None = None) -> None:
        """The first branch taken in a packet wins. A call's meaning writes the link register itself."""

    @abstractmethod
    def trap(self, number: Value) -> None:
        """`trap0(#number)`."""

    @abstractmethod
    def start_dma(self, descriptor: Value) -> None:
        """Have `dma.run_chain` run from this U32 address. The instruction stands alone in its packet."""

    @abstractmethod
    def poll_dma(self, waits: bool) -> Value:
        """The status of the thread's DMA engine, a U32."""

    @abstractmethod
    def note_lanes(self, base: Value, last: Value, addresses: Value, mask: Value, scatters: bool) -> None:
        """Announce a gather or scatter: its region, each element's address, and the mask of its bytes."""

    @abstractmethod
    def pause(self, cycles: Value) -> None:
        """Leave the core to other threads for a U32 of cycles."""

    @abstractmethod
    def dcfetch(self, address: Value) -> None:
        """Prefetch a line. No address is a fault."""

    @abstractmethod
    def l2fetch(self, address: Value, width: Value, height: Value, stride: Value) -> None:
        """Prefetch `height` rows of `width` bytes. All are U32."""
