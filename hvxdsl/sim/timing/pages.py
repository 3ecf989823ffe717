"""The guest's page tables, as the model's routines read them."""

from __future__ import annotations

from ctypes import Structure, c_uint8, c_uint32
from typing import Any

from hvxdsl.sim import memory
from hvxdsl.sim.host.routines import array_at
from hvxdsl.sim.semantics import Value
from hvxdsl.sim.timing.records import words


class Bounds(Structure):
    _fields_ = words("first length", c_uint32)


def bounds(host_address: Value, address: Value, table: int = memory.READ_BOUNDS) -> Any:
    """Of the buffer in the page of `address`. The length is 0 if there is none."""
    return array_at(host_address + table, Bounds)[address >> memory.PAGE_BITS]


def vtcm_page_bits(host_address: Value, address: Value) -> Any:
    """The logarithm of the size of a page of VTCM, and 0 elsewhere."""
    return array_at(host_address + memory.VTCM_PAGES, c_uint8)[address >> memory.PAGE_BITS]
