"""`hvx diff`: compare our bytes with the reference assembler's."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import click

from hvxdsl.asm import AssemblyError, assemble_file
from hvxdsl.asm.compare import content_difference, first_difference
from hvxdsl.asm.objects.objectfile import ObjectSection
from hvxdsl.asm.objects.section import SHF_EXECINSTR
from hvxdsl.asm.reference import Reference, Refusal, find_reference
from hvxdsl.cli.assembly import feature_options, source_options
from hvxdsl.cli.options import BuildOptions, build_options, resolve_kernel
from hvxdsl.elf.object_reader import read_object
from hvxdsl.errors import HvxError
from hvxdsl.isa import Instruction, Target, table
from hvxdsl.isa.hmx import ACTIVATION, WEIGHT
from hvxdsl.isa.instruction import PARSE_MASK

_SOURCE_SUFFIXES = (".s", ".asm", ".i")
_THEIR_OBJECT = "the reference assembler's object"
_PARTNERS = {ACTIVATION: "weight.hf = mxmem(r0,r0)", WEIGHT: "activation.hf = mxmem(r0,r0)"}


class _Difference(HvxError):
    pass


class _NotCompared(HvxError):
    pass


def _their_target(reference: Reference, target: Target, sections: Iterable[bytes]) -> Target:
    """The target without HMX if the code has none. If it has, the reference must know each form."""
    words = {word for code in sections for (word,) in struct.iter_unpack("<I", code[: len(code) // 4 * 4])}
    forms = [form for form in table().forms.values() if form.is_hmx and target.hmx]
    used = [
        form for form in forms if any(word & PARSE_MASK and word & form.mask == form.bits for word in words)
    ]
    for form in used:
        sample = Instruction(form, (0,) * len(form.operands))
        partners = (text for trait, text in _PARTNERS.items() if trait in form.traits)
        try:
            reference.assemble_text(f"{{ {'; '.join([str(sample), *partners])} }}\n", target)
        except HvxError:
            raise _NotCompared(
                f"the reference assembler does not know the HMX form `{form.syntax}`"
            ) from None
    return replace(target, hmx=bool(used))


def _compare_file(
    path: str, reference: Reference, target: Target, include: Sequence[str], define: Mapping[str, int]
) -> int:
    """The number of bytes that are the same."""
    options = [f"-I={folder}" for folder in (*include, Path(path).absolute().parent)]
    options += [f"--defsym={name}={value}" for name, value in define.items()]
    try:
        ours = assemble_file(path, target, include=include, define=define)
    except AssemblyError as error:
        try:
            reference.assemble(path, target, options)
        except Refusal:
            raise HvxError(f"both assemblers refuse it:\n{error}") from None
        raise _Difference(f"the reference assembler accepts it, but we refuse it:\n{error}") from None
    code = [section.content for section in ours.sections if section.flags & SHF_EXECINSTR]
    target = _their_target(reference, target, code)
    if found := first_difference(ours, read_object(reference.assemble(path, target, options), _THEIR_OBJECT)):
        raise _Difference(found)
    return sum(len(section.content) for section in ours.sections)


def _compare_kernel(name: str, reference: Reference, build: BuildOptions) -> int:
    library = build.build(resolve_kernel(name))
    target = _their_target(reference, library._program.options.target, [library.code])
    theirs = read_object(reference.assemble_text(library.assembly, target), _THEIR_OBJECT)
    text = next((section for section in theirs.sections if section.name == ".text"), None)
    if text is None:
        raise _Difference("the reference assembler's object has no .text")
    ours = ObjectSection(text.name, text.kind, text.flags, text.alignment, library.code)
    if found := content_difference(ours, text.content):
        raise _Difference(found)
    if text.relocations:
        raise _Difference(f"the reference assembler leaves a relocation at {text.relocations[0].offset:#x}")
    return len(library.code)


@click.command("diff")
@click.argument("inputs", nargs=-1, metavar="[KERNEL|FILE.s]...")
@click.option("--all", "every_kernel", is_flag=True, help="Also take every shipped kernel.")
@click.option("--assembler", metavar="PROGRAM", help="Use this llvm-mc, and do not look for one.")
@feature_options
@source_options
@build_options
def command(
    inputs: tuple[str, ...],
    every_kernel: bool,
    assembler: str | None,
    include: tuple[str, ...],
    define: dict[str, int],
    build: BuildOptions,
    audio: bool,
    cabac: bool,
) -> None:
    """Compare our bytes for each kernel or assembly file with the reference assembler's.

    That is the SDK's hexagon-llvm-mc, on PATH or under HEXAGON_SDK_ROOT, or else any llvm-mc. For a file,
    symbols and relocations count too. The exit status is 1 if anything differs.
    """
    if every_kernel:
        from hvxdsl.kernels import SHIPPED

        inputs = (*inputs, *(name for name in SHIPPED if name not in inputs))
    if not inputs:
        raise click.UsageError("give a kernel, a .s file or --all")
    reference = find_reference(assembler)
    click.echo(f"Comparing with {reference}")
    target = replace(build.target, audio=audio, cabac=cabac)
    failures = 0
    for name in inputs:
        try:
            if Path(name).suffix.lower() in _SOURCE_SUFFIXES:
                size = _compare_file(name, reference, target, include, define)
            else:
                size = _compare_kernel(name, reference, build)
            click.echo(f"{name}: identical ({size:,} bytes)")
            continue
        except _NotCompared as error:
            click.echo(f"{name}: NOT COMPARED: {error}")
            continue
        except Refusal as error:
            click.echo(f"{name}: DIFFERENT: we accept it, but the reference assembler refuses it:\n{error}")
        except _Difference as error:
            click.echo(f"{name}: DIFFERENT: {error}")
        except HvxError as error:
            click.echo(f"{name}: {error}", err=True)
        failures += 1
    if failures:
        raise click.exceptions.Exit(1)
