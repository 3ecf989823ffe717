"""The shipped kernels, by the names that the command line takes."""

from __future__ import annotations

import importlib
from collections.abc import Iterator, Mapping

from hvxdsl.lang.kernel import Kernel

__all__ = ["SHIPPED"]

# Each kernel's name, and the module that defines it.
_MODULES = {
    "adain_snake": "adain_snake",
    "r0sub0": "resblock",
    "resblock": "resblock",
    "conv1d": "conv1d",
    "conv_transpose1d": "conv_transpose1d",
    "upsample_nearest": "upsample_nearest",
    "conv1d_w8a16": "conv1d_w8a16",
    "linear_u8": "linear_u8",
    "kokoro_r0sub0": "kokoro_r0sub0",
    "probe": "probe",
    "probe_hmx": "probe_hmx",
}


class _Shipped(Mapping[str, Kernel]):
    def __getitem__(self, name: str) -> Kernel:
        kernel: Kernel = getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
        return kernel

    def __iter__(self) -> Iterator[str]:
        return iter(_MODULES)

    def __len__(self) -> int:
        return len(_MODULES)


SHIPPED: Mapping[str, Kernel] = _Shipped()
