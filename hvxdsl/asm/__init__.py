"""Packets, layout, the assembler and the disassembler."""

from hvxdsl.asm.decode import DecodedPacket, decode_packet
from hvxdsl.asm.packet import fits

__all__ = ["DecodedPacket", "decode_packet", "fits"]
