"""What the DSP's loader needs of a library: its layout, flags, exports and imports."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Literal

from hvxdsl.elf import shared, shells
from hvxdsl.elf.shared import SharedObject
from hvxdsl.elf.shared_writer import DT_HEXAGON_VER, PAGE
from hvxdsl.errors import HvxError
from hvxdsl.isa import Target
from hvxdsl.lint.finding import Finding

_OPEN_FAILS = "the open fails with 0x80000406"
_OPEN_MAY_FAIL = "the open may fail with 0x80000406"
# None, a plain word, GLOB_DAT, JMP_SLOT and RELATIVE.
_KNOWN_RELOCATIONS = (0, 6, 33, 34, 35)
_FIRMWARE_LIBRARIES = ("libc.so", "libgcc.so", "libc++.so.1", "libc++abi.so.1")

_LAST_WITHOUT_MMAP2 = 68
_USUAL = re.compile(
    r"""
    (HAP|qurt|compute_resource|dspqueue|pthread|sem|apps_std|remote|__hexagon|__cxa|_Unwind)_\w+
    | _Z\w+ | _[A-Z][a-z]\w* | _[FDL][A-Z]\w* | __\w+(si|di|sf|df|hf)[0-9]?
    | __(stack_chk|(de)?register_frame|assert|errno|gxx_personality|dso_handle)\w*
    | mem(cpy|move|set|cmp|chr|scpy|smove)
    | str(n?(cpy|cat|cmp|casecmp|len|dup)|l(cpy|cat)|r?chr|str|c?spn|pbrk|tok(_r)?|error|to(d|f|u?ll?))
    | __wrap_((m|c|re)alloc|free|(posix_)?memalign|__stack_chk_fail) | aligned_alloc | posix_memalign
    | v?(f|s|sn)?(print|scan)f | f?put[sc] | putchar
    | f(open|close|read|write|seek|tell|flush|gets|eof|error) | abort | _?exit | atexit
    | ato(i|f|ll?) | l{0,2}abs | (set|long)jmp | dl(open|sym|close|error)
    | qsort | bsearch | s?rand | getenv | time | clock(_gettime)? | sleep
    | is(alpha|digit|alnum|space|upper|lower|print|xdigit) | to(upper|lower)
    | (a?(sin|cos|tan)h?|atan2|exp(2|m1)?|log(2|10|1p)?|pow|sqrt|cbrt|hypot|erfc?|[lt]gamma|floor|ceil|trunc
       |l{0,2}(round|rint)|nearbyint|f(abs|mod|min|max|ma|rexp)|ldexp|modf|scalbn|copysign)f?
    """,
    re.VERBOSE,
)


def built_for(library: SharedObject) -> int | None:
    """The architecture that e_flags names, which is its number read as hex."""
    digits = f"{library.flags & 0x3FF:x}"
    return int(digits) if digits.isdigit() and int(digits) >= 60 else None


def entry_points(library: SharedObject) -> list[str]:
    """qaic leaves `_handle` out of the name if the interface has no handle."""
    return [*library.entries, *(name for name in library.exports if name.endswith("_skel_invoke"))]


def check_loading(library: SharedObject, target: Target, entry: str | None) -> Iterator[Finding]:
    yield from _check_header(library, target)
    yield from _check_segments(library)
    yield from _check_exports(library, entry)
    yield from _check_imports(library, target)
    try:
        library.signature  # noqa: B018
    except HvxError as error:
        yield Finding("error", "damaged", error.message, "it may load, but need not do what was built")


def _check_header(library: SharedObject, target: Target) -> Iterator[Finding]:
    arch = built_for(library)
    if arch is None:
        yield Finding(
            "warning", "flags", f"e_flags {library.flags:#x} names no HVX architecture", _OPEN_MAY_FAIL
        )
    elif arch > target.arch:
        message = f"it is built for v{arch}, but the target is {target}"
        yield Finding("error", "flags", message, "an older DSP is expected to refuse it with 0x80000406")
    if library.os_abi:
        yield Finding("warning", "flags", f"its OS ABI is {library.os_abi}, not 0", _OPEN_MAY_FAIL)


def _check_segments(library: SharedObject) -> Iterator[Finding]:
    def doubt(message: str, consequence: str = _OPEN_MAY_FAIL) -> Finding:
        return Finding("warning", "layout", message, consequence)

    for segment in library.segments:
        if segment.writable and segment.executable:
            yield doubt(f"the segment at {segment.address:#x} is both writable and executable")
    if odd := [s for s in library.segments if s.alignment < PAGE or s.address % PAGE or s.offset % PAGE]:
        yield doubt(
            f"segments are not aligned to a {PAGE}-byte page: {', '.join(f'{s.address:#x}' for s in odd)}",
            "every library known to load is page-aligned, and others have failed to open or invoke; "
            "link with -z separate-loadable-segments -z max-page-size=4096",
        )
    if not any(segment.executable for segment in library.segments):
        yield Finding(
            "error", "layout", "it has no executable segment", "the first call crashes the DSP process"
        )
    if "PT_TLS" in library.segment_kinds:
        yield doubt("it has thread-local storage, which no library known to load has")
    if shared.DT_HASH not in library.tags:
        consequence = f"the loader cannot look up the entry, so {_OPEN_FAILS}; link with --hash-style=sysv"
        yield Finding("error", "layout", "it has no SysV hash table (DT_HASH)", consequence)
    if library.tags.get(DT_HEXAGON_VER, 3) != 3:
        yield doubt(f"DT_HEXAGON_VER is {library.tags[DT_HEXAGON_VER]}, not 3")
    if shared.DT_REL in (*library.tags, library.tags.get(shared.DT_PLTREL)):
        yield doubt("it has REL relocations, which no library known to load has; link without -z rel")
    if kinds := sorted({each.kind for each in library.relocations} - set(_KNOWN_RELOCATIONS)):
        yield doubt(f"it has relocations of type {', '.join(map(str, kinds))}; compile with -fPIC")
    writable = [range(s.address, s.address + s.memory_bytes) for s in library.segments if s.writable]
    if any(each.kind and not any(each.address in span for span in writable) for each in library.relocations):
        yield doubt("it has relocations in a read-only segment; compile with -fPIC")


def _check_exports(library: SharedObject, entry: str | None) -> Iterator[Finding]:
    names = entry_points(library) if entry is None else [entry]
    if not names or names[0] not in library.exports:
        found = ", ".join(list(library.exports)[:5]) or "nothing"
        message = f"the entry point {entry or 'NAME_skel_handle_invoke'} is missing: it exports {found}"
        yield Finding(
            "error", "export", message, f"{_OPEN_FAILS}, unless the URI names another export (--entry)"
        )
        return
    for name in names:
        address = library.exports[name].address
        if not any(s.executable and 0 <= address - s.address < len(s.content) for s in library.segments):
            yield Finding(
                "error", "export", f"{name} is not in executable code", "the open crashes the DSP process"
            )


def _check_imports(library: SharedObject, target: Target) -> Iterator[Finding]:
    others = [name for name in library.needed if name not in _FIRMWARE_LIBRARIES]
    for name in others:
        yield Finding(
            "warning", "import", f"it needs {name}", f"{_OPEN_FAILS} unless that is on ADSP_LIBRARY_PATH"
        )
    # Another library that it needs may provide what the firmware does not.
    severity: Literal["error", "warning"] = "warning" if others else "error"
    advice = "; declare it weak and test its address"
    for name in (symbol.name for symbol in library.imports if not symbol.weak):
        if shells.is_unexported(name):
            consequence = f"{_OPEN_FAILS}; use {shells.replacements([name])}"
            yield Finding(severity, "import", f"it imports {name}, which phones lack", consequence)
        elif name == "HAP_mmap2" and target.arch <= _LAST_WITHOUT_MMAP2:
            yield Finding("error", "import", f"it imports {name}, which {target} lacks", _OPEN_FAILS + advice)
        elif name.startswith("qurt_pmu_"):
            message = f"it imports {name}: firmware exports it, yet one such library failed on an SM8550"
            yield Finding("warning", "import", message, _OPEN_MAY_FAIL + advice)
        elif not others and not _USUAL.fullmatch(name):
            message = f"it imports {name}, which no firmware is known to provide"
            yield Finding("warning", "import", message, f"if it is missing, {_OPEN_FAILS}")
