"""Names that C code takes for granted, but that the shell of an unsigned DSP process does not export.

They were looked up in five shells, V68 to V81, of linux-msm/hexagon-dsp-binaries.
"""

from __future__ import annotations

from collections.abc import Iterable

_WRAPPED = ("malloc", "calloc", "realloc", "free", "memalign")
_REPLACEMENTS = {
    **{name: f"__wrap_{name} (by the linker's --wrap={name})" for name in _WRAPPED},
    "HAP_malloc": "__wrap_malloc",
    "HAP_power_destroy": "HAP_power_destroy_client",
    "qurt_sem_up": "qurt_sem_add",
    "qurt_anysignal_wait": "qurt_signal_wait",
    **{f"pthread_barrier_{name}": f"qurt_barrier_{name}" for name in ("init", "wait", "destroy")},
    "usleep": "qurt_timer_sleep",
    "strnlen": "memchr",
}


def is_unexported(name: str) -> bool:
    return name in _REPLACEMENTS


def replacements(names: Iterable[str]) -> str:
    """What to use in place of those that are unexported, such as "qurt_sem_add for qurt_sem_up"."""
    return ", ".join(f"{_REPLACEMENTS[name]} for {name}" for name in names if name in _REPLACEMENTS)
