"""The meaning of each instruction, written over typed values that lower to LLVM IR."""

from hvxdsl.sim.semantics.context import REGISTER_TYPES, Context, Control
from hvxdsl.sim.semantics.helpers import Helper
from hvxdsl.sim.semantics.registry import Meaning, lookup, lookup_parts, why_unmodelled
from hvxdsl.sim.semantics.values import Builder, Type, Value

__all__ = [
    "REGISTER_TYPES",
    "Builder",
    "Context",
    "Control",
    "Helper",
    "Meaning",
    "Type",
    "Value",
    "lookup",
    "lookup_parts",
    "why_unmodelled",
]
