"""A finished relocatable object, before it becomes an ELF file."""

from __future__ import annotations

from dataclasses import dataclass, field

from hvxdsl.asm.diagnostics import Diagnostic, Where
from hvxdsl.isa import Operand, Target

SHN_UNDEF, SHN_ABS, SHN_COMMON = 0, 0xFFF1, 0xFFF2
# The relocations of the Hexagon ABI, without R_HEX_, in the order of their numbers.
_RELOCATIONS = """
    NONE B22_PCREL B15_PCREL B7_PCREL LO16 HI16 32 16 8 GPREL16_0 GPREL16_1 GPREL16_2 GPREL16_3 HL16
    B13_PCREL B9_PCREL B32_PCREL_X 32_6_X B22_PCREL_X B15_PCREL_X B13_PCREL_X B9_PCREL_X B7_PCREL_X 16_X
    12_X 11_X 10_X 9_X 8_X 7_X 6_X 32_PCREL COPY GLOB_DAT JMP_SLOT RELATIVE PLT_B22_PCREL GOTREL_LO16
    GOTREL_HI16 GOTREL_32 GOT_LO16 GOT_HI16 GOT_32 GOT_16 DTPMOD_32 DTPREL_LO16 DTPREL_HI16 DTPREL_32
    DTPREL_16 GD_PLT_B22_PCREL GD_GOT_LO16 GD_GOT_HI16 GD_GOT_32 GD_GOT_16 IE_LO16 IE_HI16 IE_32 IE_GOT_LO16
    IE_GOT_HI16 IE_GOT_32 IE_GOT_16 TPREL_LO16 TPREL_HI16 TPREL_32 TPREL_16 6_PCREL_X GOTREL_32_6_X
    GOTREL_16_X GOTREL_11_X GOT_32_6_X GOT_16_X GOT_11_X DTPREL_32_6_X DTPREL_16_X DTPREL_11_X GD_GOT_32_6_X
    GD_GOT_16_X GD_GOT_11_X IE_32_6_X IE_16_X IE_GOT_32_6_X IE_GOT_16_X IE_GOT_11_X TPREL_32_6_X TPREL_16_X
    TPREL_11_X LD_PLT_B22_PCREL LD_GOT_LO16 LD_GOT_HI16 LD_GOT_32 LD_GOT_16 LD_GOT_32_6_X LD_GOT_16_X
    LD_GOT_11_X 23_REG GD_PLT_B22_PCREL_X GD_PLT_B32_PCREL_X LD_PLT_B22_PCREL_X LD_PLT_B32_PCREL_X 27_REG
"""
RELOCATION_NUMBERS = {name: number for number, name in enumerate(_RELOCATIONS.split()) if name != "-"}


@dataclass(eq=False)
class ObjectSymbol:
    name: str
    section: ObjectSection | int  # Or a special index, such as SHN_UNDEF.
    value: int = 0
    size: int = 0
    binding: str = "LOCAL"  # These three are ELF's names without STB_, STT_ and STV_.
    kind: str = "NOTYPE"
    visibility: str = "DEFAULT"


@dataclass(frozen=True)
class Relocation:
    offset: int
    kind: str  # ELF's name without R_HEX_.
    symbol: ObjectSymbol | None
    addend: int
    where: Where = None
    operand: Operand | None = None  # The field that it fills, if we assembled the instruction.


@dataclass(eq=False)
class ObjectSection:
    name: str
    kind: int
    flags: int
    alignment: int
    content: bytes
    entry_size: int = 0
    relocations: list[Relocation] = field(default_factory=list)
    group: tuple[ObjectSymbol, bool] | None = None
    linked: ObjectSection | None = None
    address: int = 0  # In a linked file.
    packets: list[tuple[int, Where]] = field(default_factory=list)  # The offset and source of each.


@dataclass
class ObjectFile:
    """Sections, symbols and relocations as llvm-mc would write them, and the warnings of the run."""

    target: Target
    sections: list[ObjectSection]
    symbols: list[ObjectSymbol]
    significant: list[ObjectSymbol] | None = None  # The symbols of `.addrsig_sym`, after `.addrsig`.
    warnings: tuple[Diagnostic, ...] = ()

    @property
    def text(self) -> bytes:
        """The bytes of `.text`. The fields that relocations fill are zero."""
        return self.sections[0].content
