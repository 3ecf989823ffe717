"""HVX floating point: which arithmetic each combination of lane types takes."""

from __future__ import annotations

from hvxdsl.sim.semantics import ieee, qfloat
from hvxdsl.sim.semantics.formats import BRAIN, HALF, SINGLE, Format
from hvxdsl.sim.semantics.lanes import even_odd, join, widen
from hvxdsl.sim.semantics.site import Pair, Site, floating
from hvxdsl.sim.semantics.values import F32, U8, U16, U32, Value, concat, select

_FORMATS = qfloat.FORMATS | {"bf": BRAIN}


def _kind(site: Site, index: int) -> str:
    return site.argument(index).suffixes[0]


def _result_kind(site: Site) -> str:
    return site.statement.targets[0].suffixes[0]


def _format(site: Site) -> Format:
    return _FORMATS[_kind(site, 0)]


def _registers(value: Value) -> Value | Pair:
    return value if value.type.size == 128 else Pair(value[:32], value[32:])


@floating("vadd vsub vmpy")
def arithmetic(site: Site, a: Value, b: Value) -> Value | Pair:
    if not _result_kind(site).startswith("qf"):
        formats = _format(site), _FORMATS[_result_kind(site)]
        old = site.take_accumulator()
        if old is None:
            return _registers(ieee.operate(a, b, site.name, *formats))
        return _registers(
            ieee.multiply_accumulate(a, b, concat(*old) if isinstance(old, Pair) else old, *formats)
        )
    kinds = _kind(site, 0), _kind(site, 1)
    if site.name != "vmpy":
        return qfloat.add(a, b, *kinds, site.name == "vsub")
    return _registers((qfloat.multiply if site.target_width == 1 else qfloat.multiply_widening)(a, b, *kinds))


@floating("vdmpy")
def dot_product(site: Site, a: Value, b: Value) -> Value:
    return ieee.dot_product(a, b, site.take_accumulator())


@floating("copy")
def convert(site: Site, value: Value | Pair) -> Value:
    if isinstance(value, Pair):
        return qfloat.narrow_to_half(*value)
    source = _kind(site, 0)
    if source in ("sf", "hf"):
        return qfloat.truncate(value, _format(site))
    if source == "w":
        return value.to(F32).view(U32)
    return {"qf32": qfloat.to_single, "qf16": qfloat.to_half, "h": qfloat.integer_to_half}[source](value)


@floating("vcvt", "V=V")
def convert_half(site: Site, value: Value) -> Value:
    if _result_kind(site) == "hf":
        return qfloat.integer_to_half(value)
    return ieee.half_to_integer(value, site.target_lane)


@floating("vcvt", "W=V")
def convert_widening(site: Site, value: Value) -> Value | Pair:
    if _kind(site, 0) == "hf":
        return _registers(ieee.widen(value))
    # Bytes move two at a time.
    pairs = [side.to(U16).view(value.type.lane) for side in even_odd(value.view(U16))]
    return Pair(*(qfloat.integer_to_half(widen(side)) for side in pairs))


@floating("vcvt", "V=VV")
def convert_narrowing(site: Site, even: Value, odd: Value) -> Value:
    if _kind(site, 0) == "sf":
        return ieee.narrow(even, odd, _FORMATS[_result_kind(site)])
    return join(
        *(ieee.half_to_integer(side, site.target_lane).to(U8).view(U16).to(U32) for side in (even, odd))
    )


@floating("vmin vmax vfmin vfmax")
def extreme(site: Site, a: Value, b: Value) -> Value:
    format_ = _format(site)
    is_above = format_.ordinal(a) > format_.ordinal(b)
    chosen = select(is_above, a, b) if site.name.endswith("max") else select(is_above, b, a)
    if site.name.startswith("vf") or format_ is BRAIN:
        return select(format_.is_nan(a) | format_.is_nan(b), format_.sign - 1, chosen)
    return chosen


@floating("vcmp.gt")
def greater(site: Site, a: Value, b: Value) -> Value:
    format_ = _format(site)
    return (format_.ordinal(a) > format_.ordinal(b)) & ~format_.is_zero(a | b)


@floating("vabs vfneg")
def change_sign(site: Site, value: Value) -> Value:
    format_ = SINGLE if value.type.lane is U32 else HALF
    return format_.magnitude(value) if site.name == "vabs" else value ^ format_.sign
