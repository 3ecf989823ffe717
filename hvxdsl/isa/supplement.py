"""The forms that LLVM 22 lacks, written by hand beside the recovered table. Each names its witness."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from hvxdsl.isa.form import Alias, Form
from hvxdsl.isa.hmx import hmx_forms

_QEMU = "qualcomm/qemu's encoding table"
_SDK_WORD = "the SDK's assembler, as llvm-project issue 221485 reports it"
_POST_INCREMENT_HINT, _CACHE_HINT = 1 << 24, 1 << 13
_REPORTED = (
    *("S2_storerb_pi", "S2_storeri_pi", "S2_pstorerit_pi", "S2_pstorerif_pi"),
    *("Y2_dczeroa", "Y2_dcfetchbo"),
)


def _non_temporal(plain: Form, flipped_bit: int) -> Form:
    """V79's `:nt` twin, which differs only in a hint to the cache."""
    target, equals, source = plain.syntax.partition(" = ")
    name, conditional, sense = (plain.encoder or "").partition("_if")
    return replace(
        plain,
        name=f"{plain.name}_nt",
        syntax=f"{target}:nt{equals}{source}",
        encoder=f"{name}_nt{conditional}{sense}",
        first_arch=79,
        bits=plain.bits ^ flipped_bit,
        witness=_SDK_WORD if plain.name in _REPORTED else _QEMU,
    )


def supplement(forms: Mapping[str, Form], aliases: Mapping[str, Alias]) -> Iterator[Form | Alias]:
    """`forms` and `aliases` are the recovered ones."""
    for size in "bhid":
        for name in (f"S2_storer{size}_pi", f"S2_pstorer{size}t_pi", f"S2_pstorer{size}f_pi"):
            yield _non_temporal(forms[name], _POST_INCREMENT_HINT)
    yield from hmx_forms()
    yield _non_temporal(forms["Y2_dczeroa"], _CACHE_HINT)
    yield (fetch := _non_temporal(forms["Y2_dcfetchbo"], _CACHE_HINT))
    yield replace(
        aliases["Y2_dcfetch"],
        name="Y2_dcfetch_nt",
        syntax="dcfetch(Rs):nt",
        encoder="scalar.dcfetch_A_nt",
        first_arch=fetch.first_arch,
        form=fetch,
        witness=fetch.witness,
    )
