"""Turns a dumped opcode into its syntax and operands."""

from __future__ import annotations

import re
from typing import Any

from hvxdsl.isa.registers import PROPER_NAMES

Record = dict[str, Any]

_GENERAL = (*range(8), *range(16, 24))
# LLVM's register classes, as (file, width, lowest register numbers). None means "as the encoder accepts".
_CLASSES: dict[str, tuple[str, int, tuple[int, ...] | None]] = {
    "IntRegs": ("R", 1, tuple(range(32))),
    "IntRegsLow8": ("R", 1, tuple(range(8))),
    "GeneralSubRegs": ("R", 1, _GENERAL),
    "DoubleRegs": ("R", 2, tuple(range(0, 32, 2))),
    "GeneralDoubleLow8Regs": ("R", 2, _GENERAL[::2]),
    "PredRegs": ("P", 1, tuple(range(4))),
    "ModRegs": ("M", 1, (0, 1)),
    "HvxVR": ("V", 1, tuple(range(32))),
    "HvxWR": ("V", 2, tuple(range(0, 32, 2))),
    "HvxVQR": ("V", 4, tuple(range(0, 32, 4))),
    "HvxQR": ("Q", 1, tuple(range(4))),
    "CtrRegs": ("C", 1, None),
    "CtrRegs64": ("C", 2, None),
    "GuestRegs": ("G", 1, None),
    "GuestRegs64": ("G", 2, None),
    "SysRegs": ("S", 1, None),
    "SysRegs64": ("S", 2, None),
}
# An operand as the dump prints it. A branch target has no `#`.
_MENTION = re.compile(r"\bv2(\d)\b|(#*)_\$(\d)")


def flag(opcode: Record, position: int, width: int = 1) -> int:
    """A field of LLVM's target-specific flags."""
    return int(opcode["target_flags"] >> position & (1 << width) - 1)


def _bits(word: int) -> list[int]:
    return [bit for bit in range(32) if word >> bit & 1]


def _register_number(file: str, name: str) -> int:
    proper = {text: number for number, text in PROPER_NAMES.get(file, {}).items()}
    return proper[name] if name in proper else int(name[1:].rpartition(":")[2])


def _register(opcode: Record, index: int) -> Record:
    dumped = opcode["operands"][index]
    file, width, choices = _CLASSES[dumped["class"]]
    words = dumped.get("words", {})
    operand: Record = {"file": file, "width": width}
    operand["choices"] = choices or sorted({_register_number(file, name) for name in words})
    readers = [other for other in opcode["operands"] if other["tied"] == index]
    if index < opcode["definitions"]:
        operand |= {"written": True, "write_stage": dumped["stage"]}
    else:
        readers = [dumped]
    if readers:
        operand |= {"read": True, "read_stage": readers[0]["stage"]}
    if flag(opcode, 14) and flag(opcode, 16, 3) == index:
        # Twice the distance, over a bit that picks the half of a vector pair.
        if words:
            low = _bits(words["2"] & ~words["4"])[0] - 1
            operand["positions"] = [low, low + 1, low + 2]
        return {**operand, "is_new": True}
    varying = 0
    for word in words.values():
        varying |= word ^ opcode["word"]
    return {**operand, "positions": _bits(varying)}


def _immediate(opcode: Record, index: int, is_target: bool) -> Record:
    words = opcode["operands"][index].get("words", {})
    moved = sorted((int(bit), word ^ opcode["word"]) for bit, word in words.items() if word != opcode["word"])
    operand: Record = {"pc_relative": is_target, "positions": [word.bit_length() - 1 for _, word in moved]}
    if (flag(opcode, 23) or flag(opcode, 24)) and flag(opcode, 25, 3) == index:
        operand["extendable"] = True
    if moved:
        step = 1 << moved[0][0]
        operand |= {"step": step, "maximum": (step << len(moved)) - step}
        if is_target or (operand.get("extendable") and flag(opcode, 28)):
            make_signed(operand)
    return operand


def make_signed(operand: Record) -> None:
    half = (operand["maximum"] + operand["step"]) // 2
    operand["minimum"], operand["maximum"] = -half, half - operand["step"]


def _letter(opcode: Record, operand: Record, before: str, taken: set[str]) -> str:
    """The letter that the manuals give a register, where no intrinsic's header tells us."""
    file, name, text = operand["file"], opcode["name"], opcode["text"]

    def first_free(letters: str) -> str:
        return next(letter for letter in letters if file + letter not in taken)

    if operand.get("written"):
        if operand.get("read"):
            return first_free(
                "yx"
                if ("_fifo" in text and not before.endswith("(")) or (flag(opcode, 50) and file == "V")
                else "xy"
            )
        is_second_result = before.endswith(",") and "(" not in before
        return "e" if is_second_result or (before.endswith("(") and name.endswith("_ap")) else "d"
    is_memory = "mem" in text and "memcpy" not in text
    if operand.get("is_new"):
        return "t" if file == "R" and is_memory else "s"
    if file == "M":
        return "u"
    if name.startswith("V6_"):
        if file == "V":
            return "s" if is_memory else first_free("uvw")
        return "t" if file == "R" else "v"
    if file == "P":
        if "dealloc" in text or (is_memory and (opcode["store"] or name.endswith("_rr"))):
            return "v"
        return "t" if is_memory or name.startswith("Y") else "u" if "if" in before else first_free("stu")
    if is_memory:
        if before.count("(") == before.count(")"):
            return "t"
        if before.endswith("+") or name.endswith("_ur"):
            return "u" if opcode["store"] else "t"
        return first_free("st")
    if opcode["pseudo"] or name[1].isalpha():
        return first_free("stu")
    return (
        "s" if operand["positions"][0] >= 16 else "t" if operand["positions"][0] >= 8 else first_free("stu")
    )


def recover_operands(opcode: Record, header_syntax: str | None) -> tuple[str, list[Record]]:
    """The syntax in the manuals' style, and the operands in order of first mention."""
    text = opcode["text"].strip().replace(" ; ", "; ")
    header_names = list(dict.fromkeys(re.findall(r"\b([A-Z]([a-z])\2*)\d+\b", header_syntax or "")))
    operands: dict[int, Record] = {}
    taken: set[str] = set()

    def name_operand(match: re.Match[str]) -> str:
        index = int(match[1] or match[3])
        if opcode["operands"][index]["tied"] >= 0:
            index = opcode["operands"][index]["tied"]
        if match[1] is None:
            operand = _immediate(opcode, index, is_target=not match[2])
            if not opcode["pseudo"] and not operand["positions"]:
                # LLVM models these two constants as operands.
                return "#-1" if match[2] else "sgp1:0"
            operands[index] = {"name": "I" if "i" in taken else "i", **operand}
            taken.add("i")
            return f"#{operands[index]['name']}"
        if index not in operands:
            operand = _register(opcode, index)
            file = operand["file"]
            letter = (
                header_names.pop(0)[1]
                if header_names
                else _letter(opcode, operand, text[: match.start()], taken)
            )
            prefix = {"R": "N", "V": "O"}[file] if operand.get("is_new") else file
            operands[index] = {"name": prefix + letter * operand["width"], **operand}
            taken.add(file + letter)
        return str(operands[index]["name"])

    syntax = _MENTION.sub(name_operand, text)
    names = [operand["name"] for operand in operands.values()]
    assert len(set(names)) == len(names), f"{opcode['name']}: {syntax}"
    return syntax, list(operands.values())
