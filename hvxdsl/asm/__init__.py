"""Packets, layout, the assembler and the disassembler."""

from importlib import import_module as _import
from typing import TYPE_CHECKING

from hvxdsl.asm.packets.decode import DecodedPacket, decode_packet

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

if TYPE_CHECKING:
    from hvxdsl.asm.diagnostics import AssemblyError, Diagnostic
    from hvxdsl.asm.disassembly.disassembler import disassemble
    from hvxdsl.asm.objects.objectfile import ObjectFile
    from hvxdsl.asm.packets.packet import fits as fits
    from hvxdsl.asm.text.assembler import assemble, assemble_file
else:
    # The simulator needs only the decoder, so the rest loads on first use.
    _HOMES = {
        "AssemblyError": "diagnostics",
        "Diagnostic": "diagnostics",
        "ObjectFile": "objects.objectfile",
        "assemble": "text.assembler",
        "assemble_file": "text.assembler",
        "disassemble": "disassembly.disassembler",
        "fits": "packets.packet",
    }

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(_import(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__():
        return __all__
