"""What the model's host routines, generated code and Python share."""

from __future__ import annotations

from ctypes import Structure, c_int32, c_int64, c_uint8, c_uint16, c_uint32, sizeof
from enum import IntEnum
from typing import Any

from hvxdsl.sim.memory import ADDRESS_SPACE, PAGE_BITS

LINE_BITS = 7
LINE_BYTES = 1 << LINE_BITS
PAGES = ADDRESS_SPACE >> PAGE_BITS
NEVER = (1 << 63) - 1

# A stamp holds the cycles since the last replay, the HVX packets since then, and the kind of entry.
TIME_SHIFT, COUNT_SHIFT = 24, 8
KIND_MASK, COUNT_MASK = 0xFF, 0xFFFF
# An access's kind is the logarithm of its size, and these. A MASKED store's 128 bits follow its entry.
SIZE_MASK, VECTOR, WRITE, MASKED, ATOMIC, GATHERED, EVENT = 7, 7, 0x08, 0x10, 0x20, 0x40, 0x80


class Event(IntEnum):
    """The other kinds of entry."""

    NOTHING = EVENT
    DRAIN = EVENT + 1
    # The entry's address is the cycles.
    PAUSE = EVENT + 2
    DCFETCH = EVENT + 3
    # A `Box` follows.
    L2FETCH = EVENT + 4
    # `Lanes` follow these two.
    GATHER = EVENT + 5
    SCATTER = EVENT + 6


def words(names: str, kind: Any = c_int64) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Entry(Structure):
    """One of the log. A site is the address of a packet."""

    _fields_ = (*words("address site", c_uint32), ("stamp", c_int64))


class Box(Structure):
    _fields_ = words("width height stride unused", c_uint32)


MOST_LANES = 64


class Lanes(Structure):
    """Of a gather or scatter: its region's last offset, and each element's address, or 0 if dropped."""

    _fields_ = (
        *words("last element_bytes unused also_unused", c_uint32),
        ("addresses", c_uint32 * MOST_LANES),
    )


# A thread runs this many packets between replays, and then the rest of a loop's body.
SLICE_PACKETS = 1 << 10
_LOG_BYTES = 16 * SLICE_PACKETS * (sizeof(Lanes) + 8 * sizeof(Entry))


class Miss(Structure):
    """A vector load whose line is `ready` later. It stops the front end at HVX packet number `due`."""

    _fields_ = words("due ready site address is_crowded")


class Prefetch(Structure):
    """What is left of an `l2fetch`: it is at `address` in the row from `row`, and stops at `end`."""

    _fields_ = words("row address width rows stride end")


class Arrival(Structure):
    _fields_ = words("line core")


MISSES, PREFETCHES, ARRIVALS, PREDICTORS = 256, 16, 64, 1024


class Clock(Structure):
    """One thread's time. A queue is a ring with counts of what has gone in and out."""

    _fields_ = (
        # Generated code moves the two clocks, which are stamps, and the cursor in the log.
        *words("front back cursor model thread"),
        # What a stamp's zero stands for: in cycles, in core cycles and in HVX packets.
        *words("now core count"),
        # Where the last entry was, and the first at which `misses` or an engine needs attention.
        *words("last_time last_count next_due next_event"),
        *words("misses_in misses_out prefetches_in prefetches_out prefetch_time"),
        # Copies by number, 0 for none: the one that the engine is at, and the last that is still held.
        *words("dma_time moving newest polled_at"),
        # In core cycles.
        *words("gather_free gather_ends scattered vtcm_busy paused_at"),
        # The lane is its place in the vector clocks.
        *words("pause_site spin_span lane"),
        ("misses", Miss * MISSES),
        ("prefetches", Prefetch * PREFETCHES),
        ("gathered", Arrival * ARRIVALS),
        ("predictors", c_uint8 * PREDICTORS),
    )


class Copy(Structure):
    """A DMA descriptor's work, from its start until a thread has seen it end."""

    _fields_ = (
        *words("descriptor descriptor_bytes source target width height source_stride target_stride"),
        *words("site owner serial left started ends"),
        # The engine's next copy, and the next one that is held or, once it is not, spare.
        *words("following link"),
    )


class Bucket(Structure):
    """How much of one short period the bus is booked for."""

    _fields_ = words("period booked")


class Colour(Structure):
    _fields_ = words("call shift", c_int32)


class Bank(Structure):
    _fields_ = words("operation word users", c_uint32)


class Stall(Structure):
    _fields_ = words("site buffer cycles crowded_cycles")


class Activity(IntEnum):
    SPIN = 0
    DMA = 1


class Span(Structure):
    _fields_ = words("thread activity start end")


class Hazard(IntEnum):
    NONE = 0
    # A race of a scalar read, which is none if the read polls a flag.
    SUSPECT = 1
    RACE = 2
    COPY_SOURCE = 3
    COPY_TARGET = 4
    COPY_DESCRIPTOR = 5
    OUTSIDE_VTCM = 6
    ACROSS_PAGES = 7
    GATHER_TARGET = 8


class Finding(Structure):
    """The first hazard of a slice, with both of its accesses. For a region, the other's kind is its size."""

    _fields_ = words("hazard address thread site kind other_thread other_site other_kind")


# Threads beyond this many share a lane, and races among those go unseen.
LANES = 8
Epochs = c_uint32 * LANES


class History(Structure):
    """When each lane last read a line, and then when each last wrote it."""

    _fields_ = (("reads", Epochs), ("writes", Epochs))


class Touch(Structure):
    """The bytes of a line that a lane read or wrote in that epoch."""

    _fields_ = (*words("low high"), ("site", c_uint32), *words("kind thread", c_uint16))


class Release(Structure):
    """The last scalar store to an address, and what a thread that loads it comes after."""

    _fields_ = (("seen", Epochs), *words("now core"), *words("address site lane thread kind", c_uint32))


BUCKETS, BANKS, STALLS, SPANS, COPIES = 1 << 16, 256, 1 << 16, 1 << 18, 1 << 16
HISTORIES, RELEASES, POLLS = 1 << 18, 1 << 16, 1 << 12
MOST_SLOTS = (1 << 15) + 1
# What the routines need of the chip as it stands.
CONSTANTS = (
    "vector_issue vector_queue l2_ways miss_latency scalar_miss_latency prefetch_queue dma_latency "
    "gather_interval gather_latency scatter_latency memcpy_line hvx_contexts misprediction"
)


class Model(Structure):
    """What all threads share. It is large, and costs only the pages that are touched."""

    _fields_ = (
        *words(CONSTANTS),
        # The bus's time for a line, in parts of a cycle.
        *words("read_cost write_cost dma_cost l2_sets hertz"),
        *words("memory profiles gathers_anywhere reports_races"),
        # Accesses go through these two routines while there are threads, or while a copy is held.
        *words("check_access check_range is_shared held spare"),
        *words("call bus_skew next_colour uses lines_missed copies_made copies_started gathers"),
        *words("stalls_used spans_used"),
        ("finding", Finding),
        # Each lane's vector clock.
        ("seen", Epochs * LANES),
        ("log", c_uint8 * _LOG_BYTES),
        # L2. Slots count from 1, and an access that faults may end in the line after the last.
        ("slot_of", c_uint16 * ((ADDRESS_SPACE >> LINE_BITS) + 8)),
        ("line_in", c_uint32 * MOST_SLOTS),
        ("last_use", c_int64 * MOST_SLOTS),
        ("ready", c_int64 * MOST_SLOTS),
        ("is_dirty", c_uint8 * MOST_SLOTS),
        ("colours", Colour * PAGES),
        ("bus", Bucket * BUCKETS),
        ("banks", Bank * BANKS),
        ("copies", Copy * COPIES),
        # How many held copies lie in each page.
        ("watchers", c_uint32 * (PAGES + 1)),
        ("history_lines", c_uint32 * HISTORIES),
        ("histories", History * HISTORIES),
        ("touches", Touch * HISTORIES * (2 * LANES)),
        ("releases", Release * RELEASES),
        ("polls", c_uint32 * POLLS),
        ("stall_of", c_uint32 * (2 * STALLS)),
        ("stalls", Stall * STALLS),
        ("spans", Span * SPANS),
    )
