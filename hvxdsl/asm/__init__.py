"""Packets, layout, the assembler and the disassembler."""

from hvxdsl.asm.assembler import assemble, assemble_file
from hvxdsl.asm.decode import DecodedPacket, decode_packet
from hvxdsl.asm.diagnostics import AssemblyError, Diagnostic
from hvxdsl.asm.disassembler import disassemble
from hvxdsl.asm.objectfile import ObjectFile
from hvxdsl.asm.packet import fits as fits

__all__ = [
    "AssemblyError",
    "DecodedPacket",
    "Diagnostic",
    "ObjectFile",
    "assemble",
    "assemble_file",
    "decode_packet",
    "disassemble",
]
