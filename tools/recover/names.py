"""Names the encoders of forms that have no intrinsic, in the pattern of Qualcomm's names."""

from __future__ import annotations

import re

_ACCUMULATORS = {"+=": "acc", "-=": "nac", "&=": "and", "|=": "or", "^=": "xacc"}
_COMPARISONS = {"==": "eq", "!=": "ne", ">=": "ge", "<=": "le"}
_OPERAND = re.compile(r"#[iI]|([!~]?)\b([A-Z])([a-z]+)(?:\.(?!new|cur|tmp)(\w+))?(\*?)")
# Where the pattern would give two forms one name, or hide what tells them apart.
_EXCEPTIONS = {
    "A2_tfril": "Rl_equals_I",
    "A2_tfrih": "Rh_equals_I",
    "A4_combineii": "P_combine_II_unsigned",
    "C4_addipc": "R_add_pc_I",
    "M2_mpysin": "R_mpyi_RI_minus",
    "M2_mpysip": "R_mpyi_RI_plus",
    "Y2_crswap0": "crswap_R_sgp0",
    "Y4_crswap1": "crswap_R_sgp1",
    "Y4_crswap10": "crswap_P_sgp10",
}


def _letters(text: str) -> str:
    letters = []
    for match in _OPERAND.finditer(text):
        negated, file, role, element, conjugate = match.groups()
        if file is None:
            letters.append("I")
            continue
        letter = {"N": "R", "O": "V", "P": "p"}.get(file, file)
        if len(role) > 1:
            letter = {"R": "P", "V": "W" if len(role) == 2 else "X"}.get(file, file * 2)
        letters.append(letter + (element or "") + ("n" if negated else "") + ("c" if conjugate else ""))
    return "".join(letters)


def _addressing(text: str) -> list[str]:
    patterns = {
        "circ": r":circ",
        "brev": r":brev",
        "post": r"\+\+",
        "gp": r"\(gp\+",
        "set": r"\(Re=",
        "abs": r"mem\w+\((#i\)|R\w<<)",
    }
    return [name for name, pattern in patterns.items() if re.search(pattern, text)][:1]


def _modifiers(text: str) -> list[str]:
    """Such as `sat` and `s1`. A branch is not taken unless its name says `t`."""
    found = [name.replace("<<", "s").replace(">>", "rs") for name in re.findall(r":([<>]*\w+)", text)]
    implied = {"circ", "brev", "nt"} if "dealloc" not in text and "allocf" not in text else {"nt"}
    modifiers = [name for name in found if name not in implied]
    modifiers += re.findall(r"\.(cur|tmp|new)\b", text)
    return modifiers + ["nt"] * ("nt" in found and "vmem" in text)


def _statement(text: str, extra_inputs: str = "") -> list[str]:
    """The parts of the name of a statement that has no condition."""
    suffixes = _addressing(text) + _modifiers(text)
    text = re.sub(r":(?!circ)[<>]*\w+", "", text)
    if ":circ" in text:
        # As in Q6_R_memb_IM_circ, the base register has no letter.
        text = text.replace("Rx++", "").replace(":circ", "")
    left, assignment, right = re.fullmatch(r"(?:(.*?) ([-+&|^]?=) )?(.*)", text).groups("")  # type: ignore[union-attr]
    accumulator = _ACCUMULATORS.get(assignment, "")
    result, operation = ("", f"{left} {right}") if "(" in left else (left, right)
    words = [
        word.replace(".", "_") for word in re.findall(r"(?<![\w.#])[a-z][\w.]*", operation) if word != "gp"
    ]
    words = words or ["equals"]
    words[0] += accumulator
    if "loop0" in words[0] or "loop1" in words[0] or words[0] in ("jump", "call"):
        operation = operation.replace("#i", "")
    inputs = extra_inputs + (_letters(result) if accumulator else "") + _letters(operation)
    constant = re.search(r"#(-?\d+)", operation)
    # `z` and `p0` are destinations that are no operand; every spNloop0 sets p3.
    destination = _letters(result) or result.replace("p3", "")
    return [destination, *words, inputs, constant[1].replace("-", "n") if constant else "", *suffixes]


def encoder_name(opcode: str, syntax: str) -> str:
    if opcode in _EXCEPTIONS:
        return _EXCEPTIONS[opcode]
    parts: list[str] = []
    if "; " in syntax:
        first, syntax = syntax.split("; ")
        parts += _statement(first)
    if "jump" in syntax:
        syntax = re.sub(r" #[iI]$", "", syntax)
    match = re.fullmatch(r"if \((!?)(.*?)\) (.*)", syntax)
    if match is None:
        return "_".join(filter(None, parts + _statement(syntax)))
    negated, condition, body = match.groups()
    suffix = "ifnot" if negated else "if"
    if condition.startswith("Q"):
        parts += _statement(body, "Qn" if negated else "Q")
    elif condition[0] in "Pp":
        parts += [*_statement(body), suffix + "new" * condition.endswith(".new")]
    elif condition.startswith("Rs"):
        parts += [*_statement(body), f"if_R_{_COMPARISONS[condition[2:4]]}_0"]
    else:
        test = _statement(condition.replace("Ns.new", "Rs.n"))
        parts += [*_statement(body), suffix, *(part.replace("Rn", "N") for part in test)]
    return "_".join(filter(None, parts))
