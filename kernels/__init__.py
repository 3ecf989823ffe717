"""The shipped kernels, by the names that the command line takes."""

from __future__ import annotations

import importlib
from collections.abc import Iterator, Mapping

from hvxdsl.lang.kernel import Kernel

__all__ = ["SHIPPED"]

# Each kernel's name, and the module that defines it.
_MODULES: dict[str, str] = {}


class _Shipped(Mapping[str, Kernel]):
    def __getitem__(self, name: str) -> Kernel:
        kernel: Kernel = getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
        return kernel

    def __iter__(self) -> Iterator[str]:
        return iter(_MODULES)

    def __len__(self) -> int:
        return len(_MODULES)


SHIPPED: Mapping[str, Kernel] = _Shipped()
