"""Gives a built kernel to llvm-mc and to QEMU."""

import itertools
import subprocess

import numpy as np
from elftools.elf.elffile import ELFFile

from tests.oracles import tool

# Reads every buffer from standard input, calls the entry point, and writes them all back.
PROGRAM = """
    .macro transfer call, file
    r16 = ##memory
    r17 = ##{size}
1:  {{ r6 = #\\call; r0 = #\\file; r1 = r16; r2 = r17 }}
    trap0(#1)
    {{ r16 = add(r16,r0); r17 = sub(r17,r0); p0 = cmp.gt(r0,#0) }}
    if (p0) jump 1b
    .endm

    .globl _start
_start:
    transfer 63, 0
    r1:0 = combine(#0,#0)
    r2 = ##{scalars}
    r3 = ##arguments
    call kernel
    r18 = r0
    transfer 64, 1
    {{ r6 = #93; r0 = r18 }}
    trap0(#1)
    .p2align 7
kernel:
    .incbin "code.bin"

    .data
    .p2align 3
arguments:
{arguments}

    .bss
    .p2align 7
memory:
    .space {size}
"""


def assemble(text, arch, folder):
    flags = [
        "-triple=hexagon",
        f"-mcpu=hexagonv{arch}",
        f"-mattr=+hvxv{arch},+hvx-length128b",
        "-filetype=obj",
    ]
    subprocess.run([tool("llvm-mc-22"), *flags, "-o", "code.o"], input=text.encode(), cwd=folder, check=True)
    return folder / "code.o"


def reference_code(library, folder):
    """What llvm-mc makes of the library's assembly."""
    with assemble(library.assembly, library.signature.arch, folder).open("rb") as file:
        return ELFFile(file).get_section_by_name(".text").data()


def run_on_qemu(library, calls, folder):
    """The outputs of each prepared call."""
    sizes = [len(buffer) for buffer in calls[0].buffers]
    *starts, size = itertools.accumulate((-(-size // 128) * 128 for size in sizes), initial=0)
    arguments = "\n".join(
        f".word memory + {start}, {size}" for start, size in zip(starts, sizes, strict=True)
    )
    (folder / "code.bin").write_bytes(library.code)
    assemble(PROGRAM.format(size=size, scalars=calls[0].scalars, arguments=arguments), 73, folder)
    subprocess.run([tool("ld.lld-22"), "-static", "code.o", "-o", "program"], cwd=folder, check=True)
    for call in calls:
        memory = np.zeros(size, np.uint8)
        for start, buffer in zip(starts, call.buffers, strict=True):
            memory[start : start + len(buffer)] = buffer.bytes
        command = [tool("qemu-hexagon-10"), folder / "program"]
        written = subprocess.run(
            command, input=memory.tobytes(), stdout=subprocess.PIPE, check=True, timeout=60
        )
        for start, buffer in zip(starts, call.buffers, strict=True):
            buffer.bytes[:] = np.frombuffer(written.stdout, np.uint8, len(buffer), start)
        yield call.outputs()
