"""Packets, layout, the assembler and the disassembler."""

from hvxdsl.asm.decode import DecodedPacket, decode_packet

__all__ = ["DecodedPacket", "decode_packet"]
