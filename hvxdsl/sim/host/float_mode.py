"""Shields a run from the host's floating-point mode, which a library built with -ffast-math may have set."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

# More than any platform's `fenv_t`.
_Environment = ctypes.c_uint64 * 16


@cache
def _c_library() -> tuple[ctypes.CDLL, object]:
    """The library with <fenv.h>'s functions, and its FE_DFL_ENV."""
    library = ctypes.CDLL(None)
    if not hasattr(library, "fesetenv"):
        library = ctypes.CDLL("libm.so.6")
    if sys.platform == "linux":
        return library, ctypes.c_void_p(-1)
    else:
        return library, ctypes.byref(ctypes.c_char.in_dll(library, "_FE_DFL_ENV"))


@contextmanager
def default_float_mode() -> Iterator[None]:
    """Round to nearest and keep denormals, in this thread."""
    library, default = _c_library()
    saved = _Environment()
    library.fegetenv(saved)
    try:
        library.fesetenv(default)
        yield
    finally:
        library.fesetenv(saved)
