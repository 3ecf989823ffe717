"""The typed encoders: their names, their checks, and that each gives what clang gives for its intrinsic."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from hvxdsl.asm import assemble, decode_packet
from hvxdsl.asm.packets.pairing import unpair
from hvxdsl.encoders import VTMP, C, M, P, Q, R, V, hmx, hvx, scalar
from hvxdsl.encoders.registers import REGISTER_TYPES
from hvxdsl.errors import HvxError
from hvxdsl.isa import Instruction, table
from tests.oracles import ROOT, tool
from tools.differential import golden
from tools.differential.samples import EVERYTHING, UNREADABLE, boundary_values, packet_of
from tools.recover.encoders import encoder_module

MODULES = {"hmx": hmx, "hvx": hvx, "scalar": scalar}
SPELLINGS = {**table().by_encoder, **table().aliases_by_encoder}


def encode(spelling, values):
    module, name = spelling.encoder.split(".")
    pairs = zip(spelling.operands, values, strict=True)
    arguments = [
        REGISTER_TYPES[each.file, each.width](value) if each.file else value for each, value in pairs
    ]
    return getattr(MODULES[module], name)(*arguments)


def test_an_encoder_gives_text_and_bytes():
    insn = hvx.Vqf32_vmpy_VsfVsf(V[0], V[1], V[2])
    assert str(insn) == "v0.qf32 = vmpy(v1.sf,v2.sf)"
    assert insn.encode() == bytes.fromhex("20e1e21f")


def test_every_form_but_a_duplex_half_has_an_encoder_that_gives_llvm_mcs_word():
    assert {form.name for form in table().forms.values() if not form.encoder} == {
        form.name for form in table().forms.values() if form.is_duplex_half
    }
    recorded = {packet: bytes.fromhex(code) for _, packet, code in golden.read("forms.tsv")}
    for spelling in SPELLINGS.values():
        # The text of the second combine(#,#) gives the first, unless it is extended.
        if spelling.name in (UNREADABLE, "V6_hi", "V6_lo", "A4_combineii") or spelling.witness:
            continue
        values, _ = next(boundary_values(spelling))
        theirs = decode_packet(recorded[packet_of(spelling, values)]).instructions
        ours = encode(spelling, values)
        assert Instruction(ours.form, ours.values, ours.needs_extender) in theirs, spelling


def test_the_committed_encoders_are_what_the_table_gives():
    for name, module in MODULES.items():
        assert inspect.getsource(module) == encoder_module(table(), name)


@pytest.mark.parametrize(
    ("instruction", "text"),
    [
        (hvx.V_vmem_RI_post_cur_nt_ifnot(P[1], V[0], R[2], -4), "if (!p1) v0.cur = vmem(r2++#-4):nt"),
        (hvx.vmem_RIV_new(R[0], 0, VTMP), "vmem(r0+#0) = vtmp.new"),
        (hvx.vmem_QnRIV(Q[3], R[0], 7, V[1]), "if (!q3) vmem(r0+#7) = v1"),
        (hvx.Ww_vmpyacc_WwVhRh(V[1, 0], V[2], R[3]), "v1:0.w += vmpy(v2.h,r3.h)"),
        (hvx.W_equals_W(V[1, 0], V[2, 3]), "v1:0 = vcombine(v2,v3)"),
        (hvx.V_hi_W(V[0], V[5, 4]), "v0 = v5"),
        (hvx.Xw_vrmpyz_VbRb(V.quad(7, 4), V[0], R[1]), "v7:4.w = vrmpyz(v0.b,r1.b)"),
        (scalar.R_memw_IM_circ(R[0], R[1], 4, M[1]), "r0 = memw(r1++#4:circ(m1))"),
        (scalar.memw_IR_abs_new_ifnew(P[0], 64, R[1]), "if (p0.new) memw(##64) = r1.new"),
        (scalar.R_add_RI(R[0], R[1], np.int64(100_000)), "r0 = add(r1,##100000)"),
        (scalar.memd_RIP_post_nt_ifnot(P[1], R[0], 8, R[3, 2]), "if (!p1) memd(r0++#8):nt = r3:2"),
        (scalar.R_equals_I(R[0], 1).with_extender(), "r0 = ##1"),
        (scalar.R_mpyi_RI(R[0], R[1], -3), "r0 = -mpyi(r1,#3)"),
        (scalar.R_mpyi_RI(R[0], R[1], -300), "r0 = +mpyi(r1,##-300)"),
        (scalar.C_equals_R(M[0], R[1]), "m0 = r1"),
        (scalar.P_equals_CC(R[1, 0], C[31, 30]), "r1:0 = c31:30"),
    ],
    ids=str,
)
def test_names_follow_the_pattern(instruction, text):
    assert str(instruction) == text


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: hvx.V_vmem_RI_post(V[0], R[0], 4), "vmem post-increment is 4, but must be -4..3 vectors"),
        (lambda: hvx.V_valign_VVR(V[0], V[1], V[2], R[8]), "is r8, but must be r0..r7"),
        (
            lambda: hvx.Vw_vadd_VwVw(V[0], R[1], V[2]),
            "Vu of `Vd.w = vadd(Vu.w,Vv.w)` is r1, but must be v0..v31",
        ),
        (lambda: hvx.W_vcombine_VV(V[0], V[1], V[2]), "is v0, but must be v1:0..v31:30"),
        (lambda: hvx.V_equals_V(V[0], VTMP), "is vtmp, but must be v0..v31"),
        (
            lambda: scalar.memw_RIR(R[1], 6, R[0]),
            "memw offset is 6, but must be a multiple of 4 in -4096..4092",
        ),
        (lambda: scalar.R_equals_I(R[0], 0x1_0000_0001), "must fit in 32 bits"),
        (lambda: scalar.R_equals_I(R[0], 1.0), "is 1.0, but must be an integer"),
        (lambda: scalar.R_add_RR(R[0], R[1], 2), "is 2, but must be r0..r31"),
        (lambda: scalar.R_asrrnd_RI(R[0], R[1], 32), "0..31"),
        (lambda: scalar.R_equals_C(R[0], C[20]), "c0..c19 or c30..c31"),
        (lambda: scalar.jump("top"), "must be a label or an integer"),
        (lambda: scalar.nop().with_extender(), "no extendable operand"),
        (lambda: scalar.memw_RIR_new(R[0], 0, R[1]).encode(), "depend on the code around it"),
        (lambda: V[2, 1], "V[2, 1] is no register: they are v1:0..v31:30"),
        (lambda: R[0, 1], "r1:0..r31:30"),
        (lambda: R[32], "r0..r31"),
        (lambda: R[-1], "r0..r31"),
        (lambda: P[1, 0], "p0..p3"),
    ],
)
def test_a_wrong_operand_is_refused_at_the_callers_line(call, words):
    with pytest.raises(HvxError) as raised:
        call()
    assert words in raised.value.message
    assert (raised.value.location.file, raised.value.location.line) == (
        __file__,
        call.__code__.co_firstlineno,
    )


def test_mypy_rejects_a_wrong_register_class(tmp_path):
    lines = ["from hvxdsl.encoders import R, V, hvx", "hvx.W_vcombine_VV(V[1, 0], V[2], V[3])"]
    lines += ["hvx.W_vcombine_VV(V[0], V[2], V[3])", "hvx.Vw_vadd_VwVw(V[0], R[1], V[2])"]
    (tmp_path / "use.py").write_text("\n".join(lines))
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--follow-imports=silent",
        f"--cache-dir={tmp_path}",
        tmp_path / "use.py",
    ]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert re.findall(r"use.py:(\d+): error: .*\[(.*)\]", output) == [("3", "arg-type"), ("4", "arg-type")]


# The compiler drops these copies, or folds these operations into others, so its code shows nothing.
SIMPLIFIED = {
    *(
        "scalar.R_equals_R",
        "scalar.P_equals_P",
        "scalar.p_equals_p",
        "scalar.R_equals_p",
        "scalar.p_equals_R",
    ),
    *("scalar.P_sxtw_R", "scalar.P_combine_IR", "scalar.R_and_asl_IRI", "scalar.R_and_lsr_IRI", "hvx.V_lo_W"),
}


def prototypes():
    """Each intrinsic of clang's headers, with its result's type and its parameters."""
    folder = subprocess.run(
        [tool("clang-22"), "-print-resource-dir"], capture_output=True, text=True
    ).stdout.strip()
    found = {}
    for module, header in (("scalar", "hexagon_protos.h"), ("hvx", "hvx_hexagon_protos.h")):
        text = Path(folder, "include", header).read_text()
        declared = re.findall(r"Prototype:\s*(\w+)\s+Q6_(\w+)\(([^)]*)\)", text)
        assert {name for _, name, _ in declared} == set(re.findall(r"#define Q6_(\w+)", text))
        for result, name, parameters in declared:
            found[f"{module}.{name}"] = (
                result,
                [each.split() for each in parameters.split(",") if each.strip()],
            )
    return found


def c_function(number, encoder, result, parameters):
    """Immediates get distinct legal values, and registers come from the arguments."""
    immediates = [each for each in SPELLINGS[encoder].operands if each.file is None]
    constants = [min(each.step * (3 + index), each.maximum) for index, each in enumerate(immediates)]
    waiting, declared, passed = list(constants), [], []
    for index, (*kind, name) in enumerate(parameters):
        if re.match(r"I[suUSm]\d", name):
            passed.append(str(waiting.pop(0)))
        else:
            declared.append(f"{' '.join(kind)} a{index}")
            passed.append(f"a{index}")
    call = f"{'return ' * (result != 'void')}Q6_{encoder.partition('.')[2]}({', '.join(passed)})"
    return f"{result} f{number}({', '.join(declared) or 'void'}) {{ {call}; }}\n", [0] * len(
        waiting
    ) or constants


def test_every_intrinsic_has_an_encoder_that_gives_clangs_instruction():
    intrinsics = prototypes()
    assert len(intrinsics) == 923 + 536 and set(intrinsics) <= set(SPELLINGS)
    functions = [c_function(number, name, *intrinsics[name]) for number, name in enumerate(intrinsics)]
    types = "#include <hexagon_types.h>\n#include <hvx_hexagon_protos.h>\n"
    types += "typedef char Byte; typedef int Word32; typedef unsigned UWord32; typedef long long Word64;\n"
    types += "typedef unsigned long long UWord64; typedef float Float32; typedef double Float64;\n"
    types += "typedef void *Address;\n"
    command = [
        tool("clang-22"),
        "--target=hexagon",
        "-mv81",
        "-mhvx",
        "-mhvx-length=128b",
        "-mhvx-ieee-fp",
        "-O1",
        "-w",
    ]
    command += [
        "-Xclang",
        "-target-feature",
        "-Xclang",
        "+audio",
        "-ffreestanding",
        "-S",
        "-x",
        "c",
        "-",
        "-o",
        "-",
    ]
    source = types + "".join(text for text, _ in functions)
    compiled = subprocess.run(command, input=source, capture_output=True, text=True)
    assert compiled.returncode == 0, compiled.stderr[:3000]
    bodies = re.findall(r"^f\d+:(.*?)^\.Lfunc_end", compiled.stdout, re.MULTILINE | re.DOTALL)
    different = {}
    for name, body, (_, constants) in zip(intrinsics, bodies, functions, strict=True):
        if not any(gives(SPELLINGS[name], constants, each) for each in instructions_of(body)):
            different[name] = body
    assert set(different) == SIMPLIFIED, different


def instructions_of(text):
    code, offset = assemble(text, EVERYTHING).text, 0
    while offset < len(code):
        packet = decode_packet(code, offset)
        yield from (whole for each in packet.instructions for whole in unpair(each))
        offset += packet.size


def gives(spelling, constants, theirs):
    """Whether the encoder, with these immediates, gives clang's instruction but for its registers."""
    waiting = list(constants)
    ours = encode(spelling, [each.choices[0] if each.file else waiting.pop(0) for each in spelling.operands])
    immediates = [index for index, each in enumerate(ours.form.operands) if each.file is None]
    return ours.form is theirs.form and all(
        ours.values[index] == theirs.values[index] for index in immediates
    )
