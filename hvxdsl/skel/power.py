"""Votes for the DSP's clock and power."""

from __future__ import annotations

from collections.abc import Mapping

from hvxdsl.encoders import Function, R, Scalar, scalar
from hvxdsl.skel.imports import SP, Imports
from hvxdsl.skel.options import POWER_CORNERS

_POWER_REQUEST_BYTES = 120
_DCVS_V2, _PERFORMANCE_MODE = 7, 0x10


def vote_words(level: str) -> dict[int, int]:
    """The request, by offset."""
    # Version 2, because a phone refuses version 3 once any client has voted with version 2.
    # DCVS is off (byte 8); byte 16 says that the target, least and greatest corners are set.
    return {0: _DCVS_V2, 8: _PERFORMANCE_MODE << 8, 16: 1, 20: POWER_CORNERS[level] * 0x010101}


def emit_vote(code: Function, imports: Imports, level: str) -> None:
    """void vote(void): a refusal is no reason to fail a call."""
    here = code.label()
    code.bind(here)
    # Any address of our own serves to tell this client from others.
    code.packet(scalar.allocframe_I(0), scalar.R_add_pc_I(R[0], here))
    emit_request(code, imports, R[0], vote_words(level))
    code.packet(scalar.dealloc_return())


def emit_request(code: Function, imports: Imports, client: Scalar, words: Mapping[int, int]) -> None:
    """Call HAP_power_set with these words, by offset, and zeros."""
    code.packet(scalar.R_add_RI(SP, SP, -_POWER_REQUEST_BYTES))
    for offset in range(0, _POWER_REQUEST_BYTES, 4):
        code.packet(scalar.memw_RII(SP, offset, words.get(offset, 0)))
    code.packet(scalar.R_equals_R(R[0], client), scalar.R_equals_R(R[1], SP))
    imports.call("HAP_power_set")
    code.packet(scalar.R_add_RI(SP, SP, _POWER_REQUEST_BYTES))
