"""What operators and kernels ask of their parameters."""

from __future__ import annotations

import sys
from collections.abc import Collection

import hvxdsl as hx
from hvxdsl.errors import Location

MAX_CHANNELS = 1 << 14
MAX_FRAMES = 1 << 22


def misuse(message: str, hint: str | None = None) -> hx.HvxError:
    """An error at the line that called the operator."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("hvxdsl.ops", "hvxdsl.lang")):
        frame = frame.f_back
    return hx.HvxError(message, location=Location(frame.f_code.co_filename, frame.f_lineno), hint=hint)


def require_range(low: int, high: int, **parameters: int) -> None:
    for name, value in parameters.items():
        if not low <= value <= high:
            raise hx.HvxError(f"{name} is {value}, but must be {low}..{high}")


def require_shape(frames: int, **channels: int) -> None:
    require_range(1, MAX_FRAMES, frames=frames)
    require_range(1, MAX_CHANNELS, **channels)


def require_odd_taps(taps: int) -> None:
    require_range(1, 63, taps=taps)
    if taps % 2 == 0:
        raise hx.HvxError(f'taps is {taps}, but "same" padding needs an odd number')


def require_choice(name: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise hx.HvxError(f"{name} is {value}, but must be one of {', '.join(choices)}")


def require_vtcm(mebibytes: int) -> None:
    require_range(0, 8, vtcm=mebibytes)
