"""What an instruction's meaning needs from the engine that translates its packet."""

from __future__ import annotations

from abc import ABC, abstractmethod
from enum import IntEnum
from typing import Literal

from hvxdsl.sim.semantics.values import U8, U32, VECTOR, Builder, Type, Value

File = Literal["R", "P", "C", "V", "Q"]
BranchKind = Literal["jump", "call", "return"]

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
    # Not architectural: the reservation of a locked load. All zero means none.
    LOCK_ADDRESS = 32
    LOCK_LOW = 33
    LOCK_HIGH = 34


CONTROL_REGISTERS = Control.LOCK_HIGH + 1


class Context(ABC):
    """One packet under translation.

    Meanings emit straight-line code into `ir`. Their writes, stores and branches take effect when the packet
    ends. `when` is a BOOL, or None for always. The engine runs `.cur` and `.tmp` producers and gathers first,
    and the producer of every `.new` operand before its consumer.
    """

    ir: Builder
    # The meanings' own notes between the instructions of a packet: a gather's data and byte mask for
    # `vtmp.new`, and the `.tmp` vector for a histogram. They are set before they are read.
    gathered: tuple[Value, Value] | None = None
    temporary: Value | None = None

    @abstractmethod
    def packet_address(self) -> Value:
        """A U32."""

    @abstractmethod
    def next_address(self) -> Value:
        """The address of the packet after this one in memory, a U32."""

    @abstractmethod
    def code_address(self, address: int) -> Value:
        """A pc-relative operand, which the decoder has made absolute, as a U32."""

    @abstractmethod
    def read(self, file: File, number: int, new: bool = False) -> Value:
        """One register, of its `REGISTER_TYPES` type: as the packet began or, if `new`, as written so far."""

    @abstractmethod
    def write(self, file: File, number: int, value: Value, when: Value | None = None) -> None:
        """Several writes of one P register in a packet are ANDed."""

    @abstractmethod
    def forward(self, number: int, value: Value, when: Value | None = None) -> None:
        """Make the rest of this packet read `value` from a V register, without writing it."""

    @abstractmethod
    def set_status(self, bits: Value) -> None:
        """OR a U32 into USR, after any write of it."""

    @abstractmethod
    def load(self, address: Value, type_: Type, when: Value | None = None, aligned: bool = True) -> Value:
        """A U8, U16, U32, U64 or VECTOR. If `when` is false, nothing is checked and any defined value will do.

        `address` is as the program computed it. The engine drops the low bits of an `aligned` vector's, or
        reports them; an `aligned` scalar at a misaligned address is a fault.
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
    def branch(self, target: int | Value, when: Value | None = None, kind: BranchKind = "jump") -> None:
        """The first branch taken in a packet wins. A call's meaning writes the link register itself."""

    @abstractmethod
    def trap(self, number: int) -> None:
        """`trap0(#number)`."""

    @abstractmethod
    def l2fetch(self, address: Value, width: Value, height: Value, stride: Value) -> None:
        """Prefetch `height` rows of `width` bytes. All are U32."""
