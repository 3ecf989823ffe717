"""Builds guest code for the simulator's tests."""

import subprocess
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pytest

from hvxdsl.asm import assemble
from hvxdsl.elf.object_writer import write_object
from hvxdsl.isa import Target
from hvxdsl.sim import Machine, SimulationError
from hvxdsl.sim.engine import optimiser
from tests.oracles import ROOT, tool

PROGRAMS = Path(__file__).parent / "programs"
BENCHMARK_PROGRAMS = ROOT / "benchmarks" / "programs"
HVX = ["-mhvx", "-mhvx-length=128B"]
SDK_WRAPS = [f"--wrap={name}" for name in ("malloc", "calloc", "realloc", "free", "memalign")]
TIERS = {
    "handlers": optimiser.Thresholds(interval=10**15),
    # Whatever has run is compiled at every return to Python.
    "regions": optimiser.Thresholds(interval=1, warm=1, break_even=0),
}


@cache
def object_file(body):
    """An object file whose function `f` is `body` and a return."""
    text = f".globl f\nf:\n{body}\n{{ jumpr r31 }}\n"
    return write_object(assemble(text, Target(ieee_fp=True)))


def load(body, **options):
    machine = Machine(**options)
    return machine, machine.load(object_file(body), "test.o")


def run(body, *arguments, **options):
    return load(body, **options)[1].call("f", *arguments)


class Guest:
    """Calls the firmware's functions by name."""

    def __init__(self):
        self.log = []
        self.machine = Machine(log=self.log.append)
        self._modules = {}

    def text(self, content, size=0):
        buffer = self.machine.allocate(max(size, len(content) + 1))
        self.machine.write(buffer.address, content)
        return buffer

    def call(self, name, *arguments):
        values = [self.text(value) if isinstance(value, bytes) else value for value in arguments]
        if name not in self._modules:
            self._modules[name] = self.machine.load(object_file(f"jump {name}"))
        return self._modules[name].call("f", *values)

    def address_of(self, name):
        return self.machine.load(object_file(f"r0 = ##{name}")).call("f").value

    def __getattr__(self, name):
        return lambda *arguments: self.call(name, *arguments).value


@contextmanager
def fault(kind, match=None):
    with pytest.raises(SimulationError, match=match) as caught:
        yield caught
    assert caught.value.kind == kind


def has_regions(machine):
    return machine._processor.optimiser.regions_compiled > 0


def compile_c(source, output, *flags):
    tool("ld.lld-22")
    command = [tool("clang-22"), "-ffreestanding", "-nostdlib", f"-I{BENCHMARK_PROGRAMS}", *flags]
    if "-c" not in flags:
        command.append("-fuse-ld=lld")
    subprocess.run([*command, str(source), "-o", str(output)], check=True)
    return output


def compile_program(source, output, *flags):
    return compile_c(source, output, "--target=hexagon-unknown-linux-musl", "-static", *HVX, *flags)


def compile_library(source, output, *flags, link=SDK_WRAPS):
    """A .so as a skel's author builds it, or a .o if the output is named so."""
    kind = ["-c"] if output.suffix == ".o" else ["-shared", "-fPIC"]
    objects = compile_c(
        source,
        output.with_suffix(".o"),
        "--target=hexagon",
        "-mv73",
        *HVX,
        "-c",
        *kind[1:],
        "-fuse-init-array",
        *flags,
    )
    if output.suffix == ".so":
        subprocess.run([tool("ld.lld-22"), "-shared", *link, str(objects), "-o", str(output)], check=True)
    return output
