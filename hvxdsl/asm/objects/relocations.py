"""Which relocation fills a symbolic operand, as llvm-mc chooses it."""

from __future__ import annotations

from hvxdsl.errors import HvxError
from hvxdsl.isa import Form, Operand

# Each `@` variant, and how its relocations' names begin.
VARIANTS = {
    "GOT": "GOT",
    "GOTREL": "GOTREL",
    "TPREL": "TPREL",
    "DTPREL": "DTPREL",
    "GDGOT": "GD_GOT",
    "LDGOT": "LD_GOT",
    "IE": "IE",
    "IEGOT": "IE_GOT",
    "PCREL": "PCREL",
    "PLT": "PLT",
    "GDPLT": "GD_PLT",
    "LDPLT": "LD_PLT",
}
# These make their symbol thread-local.
THREAD_LOCAL_VARIANTS = frozenset({"TPREL", "GDGOT", "LDGOT", "IE", "IEGOT", "GDPLT", "LDPLT"})
# With one `#`, these get no extender.
SHORT_VARIANTS = ("TPREL", "DTPREL")
_OFFSET_VARIANTS = frozenset({"GOT", "GOTREL", "TPREL", "DTPREL", "GDGOT", "LDGOT", "IE", "IEGOT"})
_TLS_CALLS = ("GDPLT", "LDPLT")
# Branches to a label of the same section get these, and the assembler fills them itself.
LOCAL_BRANCHES = frozenset(
    {"B32_PCREL_X", *(f"B{bits}_PCREL{extended}" for bits in (7, 9, 13, 15, 22) for extended in ("", "_X"))}
)


def is_pc_relative(kind: str) -> bool:
    """Whether llvm-mc counts its addend from the packet's start. It forgets the extender of a TLS call."""
    return "PCREL" in kind and not kind.endswith("PLT_B32_PCREL_X")


def _is_plain_target(bits: int, variant: str | None) -> bool:
    """`@PCREL` adds nothing to a branch, but llvm-mc allows it only on the short ones."""
    return variant is None or (variant == "PCREL" and bits < 15)


def _extended_field(operand: Operand, variant: str | None) -> str | None:
    bits = len(operand.positions)
    if operand.pc_relative and not (bits == 22 and variant in _TLS_CALLS):
        return f"B{bits}_PCREL_X" if _is_plain_target(bits, variant) else None
    if variant is None:
        return f"{8 if bits == 7 else bits}_X"
    if bits == 9:
        return "9_X" if variant in _OFFSET_VARIANTS or variant in ("PCREL", *_TLS_CALLS) else None
    if variant == "PCREL":
        return "6_PCREL_X" if bits == 6 else None
    if variant in _TLS_CALLS:
        return f"{VARIANTS[variant]}_B22_PCREL_X" if bits in (11, 22) else None
    if variant not in _OFFSET_VARIANTS or bits not in (6, 7, 8, 11, 12, 16):
        return None
    wide = bits >= 12 or (bits == 6 and variant in ("TPREL", "DTPREL", "GDGOT", "IE"))
    wide |= variant == "GOT" and bits in (7, 8) and operand.minimum < 0
    return f"{VARIANTS[variant]}_{16 if wide else 11}_X" if wide or variant != "IE" else None


def _plain_field(form: Form, operand: Operand, variant: str | None) -> str | None:
    bits = len(operand.positions)
    prefix = f"{VARIANTS[variant]}_" if variant else ""
    if operand.pc_relative:
        if _is_plain_target(bits, variant):
            return f"B{bits}_PCREL"
        return f"{prefix}B22_PCREL" if bits == 22 and variant in ("PLT", *_TLS_CALLS) else None
    if form.name in ("A2_tfril", "A2_tfrih"):
        half = "LO16" if form.name == "A2_tfril" else "HI16"
        return prefix + half if variant is None or variant in _OFFSET_VARIANTS else None
    if "GP" in form.implicit_reads and variant is None:
        return f"GPREL16_{operand.step.bit_length() - 1}"
    if bits == 16 and variant in ("TPREL", "DTPREL", "GDGOT", "LDGOT", "IEGOT"):
        return f"{prefix}16"
    return "TPREL_11_X" if bits == 11 and variant == "TPREL" and operand.extendable else None


def _extender(form: Form, variant: str | None) -> str | None:
    if variant == "PCREL" or (variant is None and (form.is_branch or form.kind == "CR")):
        return "B32_PCREL_X"
    if variant is None:
        return "32_6_X"
    if variant in _TLS_CALLS:
        return f"{VARIANTS[variant]}_B32_PCREL_X"
    return f"{VARIANTS[variant]}_32_6_X" if variant in _OFFSET_VARIANTS else None


def operand_relocations(form: Form, index: int, extended: bool, variant: str | None) -> list[str]:
    """The relocation of the extender, if there is one, and then that of the field."""
    operand = form.operands[index]
    if not extended:
        kinds = [_plain_field(form, operand, variant)]
    elif operand.extendable:
        kinds = [_extender(form, variant), _extended_field(operand, variant)]
    else:
        kinds = [None]
    if None in kinds:
        if variant is None:
            message = f"#{operand.name} of `{form.syntax}` must be a constant that is known at this line"
            raise HvxError(message, hint="Define it above, or load it into a register.")
        raise HvxError(f"no relocation can put a @{variant} value in #{operand.name} of `{form.syntax}`")
    return list(filter(None, kinds))


def data_relocation(size: int, variant: str | None, pc_relative: bool) -> str:
    if size == 4:
        if variant is None or variant == "PCREL":
            return "32_PCREL" if pc_relative or variant else "32"
        if variant in _OFFSET_VARIANTS:
            return f"{VARIANTS[variant]}_32"
    elif size == 2 and variant in ("GOT", "TPREL", "DTPREL", "GDGOT", "LDGOT", "IEGOT"):
        return f"{VARIANTS[variant]}_16"
    elif size < 4 and variant is None and not pc_relative:
        return str(8 * size)
    what = (
        f"a @{variant} value" if variant else "a distance between sections" if pc_relative else "an address"
    )
    raise HvxError(f"no relocation can put {what} in {size} bytes")
