"""printf and its kin, and the `HAP_debug` log. All output goes to the machine's `log`, by lines."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from fractions import Fraction
from typing import TYPE_CHECKING

from hvxdsl.sim.abi import Arguments, signed
from hvxdsl.sim.faults import SimulationError
from hvxdsl.sim.imports.call import Import, ImportCall, arguments_at, text_at

if TYPE_CHECKING:
    from hvxdsl.sim.machine import Machine

_CONVERSION = re.compile(rb"%([-+ #0]*)(\*|\d{0,9})(?:\.(\*|\d{0,9}))?(hh|h|ll|l|j|z|t|L)?(.?)", re.DOTALL)
_BITS = {b"hh": 8, b"h": 16, b"ll": 64, b"j": 64}
_WIDEST_FIELD = 1 << 20
# Text that never ends its line must not pile up.
_LONGEST_LINE = 1 << 16


def _integer(value: int, kind: str, flags: str, precision: int | None) -> tuple[str, str]:
    """The sign or base prefix, and the digits."""
    digits = format(abs(value), kind if kind in "oxX" else "d") if value or precision != 0 else ""
    digits = digits.rjust(precision or 0, "0")
    if "#" in flags and kind == "o" and not digits.startswith("0"):
        digits = "0" + digits
    if "#" in flags and kind in "xX" and value:
        return "0" + kind, digits
    return _sign(value < 0, flags) if kind in "di" else "", digits


def _sign(negative: bool, flags: str) -> str:
    return "-" if negative else "+" if "+" in flags else " " if " " in flags else ""


def _hexadecimal(number: float, precision: int | None, keep_point: bool) -> str:
    significand, exponent = number.hex().removeprefix("0x").split("p")
    whole, fraction = significand.split(".")
    places = len(fraction.rstrip("0")) if precision is None else precision
    scaled = round(Fraction(int(whole + fraction, 16) * 16**places, 16 ** len(fraction)))
    digits = f"{scaled:0{places + 1}x}"
    return f"{digits[0]}{'.' * bool(places or keep_point)}{digits[1:]}p{exponent}"


def _convert(call: ImportCall, values: Arguments, match: re.Match[bytes]) -> bytes:
    flags, kind = match[1].decode(), match[5].decode("latin-1")
    width = values.i32() if match[2] == b"*" else int(match[2] or 0)
    precision = None if match[3] is None else values.i32() if match[3] == b"*" else int(match[3] or 0)
    if width < 0:
        flags, width = flags + "-", -width
    if precision is not None and precision < 0:
        precision = None
    if (
        not kind
        or kind not in "%cspdiuoxXaAeEfFgG"
        or (max(width, precision or 0) > _WIDEST_FIELD and kind != "s")
    ):
        raise SimulationError("unsupported", f"the conversion {match[0].decode('latin-1')!r} is not modelled")
    prefix, zero_fill = "", "0" in flags
    if kind == "%":
        return b"%"
    if kind in "cs":
        address = values.u32()
        text = (
            bytes([address & 0xFF])
            if kind == "c"
            else text_at(call, address, 1 << 32 if precision is None else precision)
        )
        body, zero_fill = text.decode("latin-1"), False
    elif kind == "p":
        prefix, body = "0x", format(values.u32(), "x")
    elif kind in "diuoxX":
        bits = _BITS.get(match[4], 32)
        value = (values.u64() if bits == 64 else values.u32()) % (1 << bits)
        prefix, body = _integer(signed(value, bits) if kind in "di" else value, kind, flags, precision)
        zero_fill &= precision is None
    else:
        number = values.f64()
        prefix = _sign(math.copysign(1, number) < 0, flags)
        if kind in "aA" and math.isfinite(number):
            prefix, body = prefix + "0x", _hexadecimal(abs(number), precision, "#" in flags)
            prefix, body = (prefix.upper(), body.upper()) if kind == "A" else (prefix, body)
        else:
            style = {"a": "e", "A": "E"}.get(kind, kind)
            body = f"%{'#' * ('#' in flags)}.{6 if precision is None else precision}{style}" % abs(number)
        zero_fill &= math.isfinite(number)
    width = min(width, _WIDEST_FIELD)
    if "-" in flags:
        return (prefix + body).ljust(width).encode("latin-1")
    return (
        prefix + body.rjust(width - len(prefix), "0") if zero_fill else (prefix + body).rjust(width)
    ).encode("latin-1")


def _format(call: ImportCall, takes_list: bool) -> bytes:
    """The text of the call's next argument, a format, with the values after it or in a `va_list`."""
    template = call.string()
    values = arguments_at(call, call.u32()) if takes_list else call.variadic()
    return _CONVERSION.sub(lambda match: _convert(call, values, match), template)


def _to_string(bounded: bool, takes_list: bool) -> Import:
    def write(call: ImportCall) -> int:
        target, size = call.u32(), call.u32() if bounded else 1 << 32
        text = _format(call, takes_list)
        if size:
            call.machine.write(target, text[: size - 1] + b"\0")
        return len(text)

    return write


class Console:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._unfinished = b""

    def _emit(self, text: bytes) -> int:
        *lines, self._unfinished = (self._unfinished + text).split(b"\n")
        if len(self._unfinished) > _LONGEST_LINE:
            lines, self._unfinished = [*lines, self._unfinished], b""
        for line in lines:
            self._machine.log(line.decode(errors="replace"))
        return len(text)

    def flush(self) -> None:
        if self._unfinished:
            self._emit(b"\n")

    def _print(self, skipped: int, takes_list: bool) -> Import:
        def write(call: ImportCall) -> int:
            for _ in range(skipped):
                call.u32()
            return self._emit(_format(call, takes_list))

        return write

    def _put_character(self, call: ImportCall) -> int:
        code = call.u32() & 0xFF
        self._emit(bytes([code]))
        return code

    def _fwrite(self, call: ImportCall) -> int:
        address, size, count = call.u32(), call.u32(), call.u32()
        self._emit(call.machine.read(address, size * count))
        return count

    def _log(self, file: bytes, line: int, message: bytes) -> None:
        self.flush()
        self._emit(b"%s:%d: %s\n" % (file, line, message.removesuffix(b"\n")))

    def _debug(self, call: ImportCall) -> None:
        message, _level, file, line = call.string(), call.i32(), call.string(), call.i32()
        self._log(file, line, message)

    def _debug_formatted(self, call: ImportCall) -> None:
        _level, file, line = call.i32(), call.string(), call.i32()
        self._log(file, line, _format(call, False))

    def imports(self) -> dict[str, Callable[[ImportCall], object]]:
        return {
            "sprintf": _to_string(False, False),
            "snprintf": _to_string(True, False),
            "vsprintf": _to_string(False, True),
            "vsnprintf": _to_string(True, True),
            **dict.fromkeys(("printf", "qurt_printf"), self._print(0, False)),
            "vprintf": self._print(0, True),
            "fprintf": self._print(1, False),
            "vfprintf": self._print(1, True),
            "puts": lambda call: self._emit(call.string() + b"\n"),
            "fputs": lambda call: self._emit(call.string()),
            **dict.fromkeys(("putchar", "putc", "fputc"), self._put_character),
            "fwrite": self._fwrite,
            "fflush": lambda call: 0,
            "HAP_debug": self._debug,
            **dict.fromkeys(("HAP_debug_v2", "HAP_debug_runtime"), self._debug_formatted),
        }
