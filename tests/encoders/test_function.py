"""Functions built from encoders: their bytes, their text, their files and their refusals."""

import contextlib
import warnings

import numpy as np
import pytest

from hvxdsl.asm import assemble, decode_packet
from hvxdsl.asm.packets.pairing import unpair
from hvxdsl.encoders import Function, P, PacketWarning, R, Target, V, hvx, scalar
from hvxdsl.errors import HvxError, Location
from hvxdsl.sim import Machine
from tests.asm.support import llvm_mc
from tools.differential import golden


def copy_vectors():
    copy = Function("copy_vectors")
    body = copy.label()
    copy.packet(scalar.loop0_R(body, R[2]))
    copy.bind(body)
    copy.packet(hvx.V_vmem_RI_post(V[0], R[0], 1))
    copy.packet(hvx.vmem_RIV_post(R[1], 1, V[0]), endloop=0)
    copy.packet(scalar.jumpr_R(R[31]))
    return copy


def far_and_wide():
    """Returns 7 from its table if r0 is 0, over a branch that needs an extender, and else 3."""
    f = Function("pick")
    far, constants = f.label("far away"), f.label("table")
    f.packet(scalar.p_cmp_eq_RI(P[0], R[0], 0), scalar.jump_ifnew(P[0], far))
    f.packet(scalar.R_equals_I(R[0], 3), scalar.jumpr_R(R[31]))
    f.align(2048)
    f.export("seven")
    f.bind(far)
    f.packet(scalar.R_add_pc_I(R[1], constants))
    f.packet(scalar.R_memw_RI(R[0], R[1], 4), scalar.jumpr_R(R[31]))
    f.align(128)
    f.bind(constants)
    f.data(np.array([6, 7], "<i4").tobytes())
    assert (f.offset(far), f.offset(constants)) == (2048, 2176)
    return f


def awkward_spellings():
    """Instructions whose text could be read as something else."""
    f = Function("awkward")
    end = f.label()
    f.packet(scalar.R_add_pc_I(R[1], end))
    f.align(32)
    f.packet(scalar.R_equals_I(R[0], 0xFFFF_FFFF), scalar.R_equals_I(R[1], 1))
    f.packet(scalar.P_equals_I(R[9, 8], 0x1_0000_0002), scalar.P_combine_II_unsigned(R[11, 10], 0, 5))
    f.packet(scalar.R_asl_RI(R[8], R[8], 1), scalar.p0_cmp_eq_RI_jump_ifnew(R[0], 1, end), scalar.nop())
    f.bind(end)
    return f


@pytest.mark.parametrize("build", [copy_vectors, far_and_wide, awkward_spellings])
def test_the_text_gives_llvm_mc_the_same_object(build):
    f = build()
    assert assemble(f.assembly()).text == f.encode()
    assert llvm_mc().assemble_text(f.assembly(), f.target) == f.object_file()


@pytest.mark.parametrize("suffix", [".so", ".o"])
def test_a_saved_function_runs(suffix, tmp_path):
    copy_vectors().save(tmp_path / f"copy{suffix}")
    far_and_wide().save(tmp_path / f"pick{suffix}")
    source, copy = np.arange(96, dtype="i4"), np.zeros(96, "i4")
    with Machine() as machine:
        machine.load(tmp_path / f"copy{suffix}").call("copy_vectors", source, copy, 3)
        module = machine.load(tmp_path / f"pick{suffix}")
        assert [module.call("pick", 0).value, module.call("pick", 1).value, module.call("seven").value] == [
            7,
            3,
            7,
        ]
    assert copy.tolist() == source.tolist()


def test_text_and_bytes_are_saved_and_other_suffixes_refused(tmp_path):
    f = copy_vectors()
    for name in ("f.s", "f.bin"):
        f.save(tmp_path / name)
    assert assemble((tmp_path / "f.s").read_text()).text == (tmp_path / "f.bin").read_bytes() == f.encode()
    with pytest.raises(HvxError, match=r"\.o, \.so, \.bin, \.s"):
        f.save(tmp_path / "f.exe")


def test_encoding_midway_leaves_no_trace():
    def build(peek):
        f = Function("f")
        f.packet(scalar.R_equals_I(R[8], 1))
        f.align(16)
        if peek:
            f.encode()
        f.bind(f.label())
        f.packet(scalar.nop())
        return f.encode()

    assert build(peek=True) == build(peek=False)


def test_the_line_table_follows_the_words():
    f, first, second, third = Function("f"), *(Location("k.py", line) for line in (1, 2, 3))
    f.packet(scalar.nop(), location=first)
    f.packet(scalar.R_memw_RI(R[8], R[9], 0), scalar.R_equals_I(R[10], 1 << 20), locations=[second, third])
    assert f.line_table() == [(0, first), (4, third), (12, second)]


def unbound(f):
    f.packet(scalar.jump(f.label("lost")))
    f.encode()


def bound_twice(f):
    label = f.label()
    f.bind(label)
    f.bind(label)


def out_of_reach(f):
    end = f.label()
    f.packet(*(scalar.R_equals_I(R[8 + n], n) for n in range(3)), scalar.loop0_I(end, 1))
    f.data(bytes(512))
    f.bind(end)
    f.encode()


def misaligned(f):
    f.data(b"x")
    f.packet(scalar.nop())
    f.encode()


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (unbound, "is never bound"),
        (bound_twice, "already bound"),
        (out_of_reach, "no room for an extender"),
        (misaligned, "align(4)"),
        (lambda f: f.packet(scalar.jump(Function("g").label())), "is no label of f"),
        (lambda f: f.packet(hvx.Vsf_vadd_VsfVsf(V[0], V[1], V[2])), "Vd.qf32 = vadd(Vu.sf,Vv.sf)"),
        (lambda f: f.packet(hvx.Vqf32_vabs_Vsf(V[0], V[1])), "needs v81"),
        (lambda f: f.packet(scalar.R_equals_I(R[0], 1), scalar.R_equals_I(R[0], 2)), "both write r0"),
        (lambda f: f.packet(scalar.nop(), endloop=2), "must be 0, 1"),
        (lambda f: f.packet("nop"), "holds instructions"),
        (lambda f: f.align(3), "power of 2"),
        (lambda f: f.export("f"), "already defined"),
        (lambda f: f.export("g\n.word 0"), "cannot name a symbol"),
    ],
)
def test_misuse_is_refused_at_the_users_line(misuse, words):
    with pytest.raises(HvxError) as raised:
        misuse(Function("f"))
    assert words in str(raised.value)
    assert raised.value.location.file == __file__


def test_a_target_with_the_feature_takes_the_form():
    f = Function("f", Target(ieee_fp=True))
    f.packet(hvx.Vsf_vadd_VsfVsf(V[0], V[1], V[2]))
    assert f.encode() == assemble("v0.sf = vadd(v1.sf,v2.sf)", f.target).text


def test_a_hazard_is_a_warning():
    with pytest.warns(PacketWarning, match="nothing in its packet uses"):
        Function("f").packet(hvx.V_vmem_RI_tmp(V[0], R[0], 0))


def test_random_packets_of_encoded_instructions_agree_with_their_text():
    f = Function("f")
    for _, code in golden.read("packets.tsv")[:600]:
        if code != golden.REFUSED:
            packet = decode_packet(bytes.fromhex(code))
            instructions = [
                part
                for each in packet.instructions
                for part in (unpair(each) if each.form.is_duplex_half else [each])
            ]
            with warnings.catch_warnings(), contextlib.suppress(HvxError):
                warnings.simplefilter("ignore", PacketWarning)
                f.packet(*instructions, endloop=0 if packet.endloop0 else None)
    assert len(f.encode()) > 2500
    assert llvm_mc().assemble_text(f.assembly(), f.target) == f.object_file()
