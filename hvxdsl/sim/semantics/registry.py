"""Finds the meaning of a form."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from hvxdsl.sim.semantics.context import Context

if TYPE_CHECKING:
    from hvxdsl.isa import Form

Meaning = Callable[[Context], None]


def lookup(form: Form) -> Meaning | None:
    """The function that emits one instruction of this form, or None if it is not modelled."""
    return None


def why_unmodelled(form: Form) -> str:
    return "it is not modelled"
