"""Wraps compiled routines in the code that makes them a FastRPC library."""

from hvxdsl.skel.library import Body, Library, Program
from hvxdsl.skel.options import Options

__all__ = ["Body", "Library", "Options", "Program"]
