"""Wraps compiled kernel bodies in the entry code that makes them a FastRPC library."""

from hvxdsl.skel.library import Body, Library, link
from hvxdsl.skel.options import Options
from hvxdsl.skel.runtime import THREAD_AREA_BYTES, Runtime

__all__ = ["THREAD_AREA_BYTES", "Body", "Library", "Options", "Runtime", "link"]
