"""Runs a kernel between guards, on the simulator or a device, and compares it with its reference."""

from hvxdsl.verification.calls import verify
from hvxdsl.verification.receipt import Receipt
from hvxdsl.verification.samples import generate_inputs

__all__ = ["Receipt", "generate_inputs", "verify"]
