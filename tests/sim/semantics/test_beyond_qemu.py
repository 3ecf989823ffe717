"""Where QEMU is wrong or silent. The expected values are worked out from the architecture's rules."""

import numpy as np
import pytest

from hvxdsl.isa import VTMP, table
from hvxdsl.sim import SimulationError
from hvxdsl.sim.semantics import lookup, why_unmodelled
from tests.oracles import tool
from tests.sim.semantics import cases, rig
from tests.sim.semantics.rig import MEMORY, WINDOW, C, V, instruction, vector

M0, FRAMEKEY = C + 6, C + 17


def frame_round_trip():
    states = rig.blank_states(vectors=False)
    states[0, [29, 30, 31, FRAMEKEY]] = (
        WINDOW + 64,
        0x1111,
        rig.case_address(0) + rig.exit_offset(0),
        0xABCD0000,
    )
    code = instruction("S2_allocframe", 29, 16).encode() + instruction("L4_return", 30, 30).encode()
    return rig.Case("frame", code, states), lambda end: end[0, 29:31].tolist() == [WINDOW + 64, 0x1111]


def scatter_states():
    states = rig.blank_states()
    states[0, [0, 1, M0]] = WINDOW + 128, WINDOW, 15
    vector(states, 0)[:], vector(states, 1)[:] = 4 * np.arange(32), 7
    return states


def scatter_past_the_region():
    case = rig.Case("scatter", instruction("V6_vscattermw", 0, 0, 0, 1).encode(), scatter_states())
    return case, lambda end: end[0, MEMORY + 32 : MEMORY + 64].tolist() == [7] * 4 + [0] * 28


def gather_past_the_region():
    states = scatter_states()
    states[0, MEMORY:V] = np.arange(V - MEMORY)
    code = rig.encode(instruction("V6_vgathermw", 0, 0, 0), instruction("V6_vS32b_new_ai", 1, 0, VTMP))
    expected = [32, 33, 34, 35, *range(4, 32)]
    return rig.Case("gather", code, states), lambda end: end[0, MEMORY : MEMORY + 32].tolist() == expected


def gather_to_a_misaligned_address():
    case, _ = gather_past_the_region()
    case.states[0, [1, M0]] = WINDOW + 4, 127
    return case, lambda end: end[0, MEMORY : MEMORY + 33].tolist() == [*range(32, 64), 32]


def jump_on_an_even_predicate():
    states = rig.blank_states(vectors=False)
    states[0, 0] = 2
    code = rig.encode(instruction("C2_tfrrp", 0, 0), instruction("J2_jumptnew", 0, rig.exit_offset(0)))
    return rig.Case("jump", code, states), lambda end: end[0, rig.EXIT] == rig.EXITS - 1


def scatter_keeps_its_offsets():
    states = scatter_states()
    vector(states, 0)[:] = 1
    case = rig.Case("accumulate", instruction("V6_vscattermw_add", 0, 0, 0, 1).encode(), states)
    return case, lambda end: (vector(end, 0) == 1).all() and end[0, MEMORY + 32] == 7 * 32


def release_advances(name, step):
    states = scatter_states()
    states[0, M0] = 256
    case = rig.Case("release", instruction(name, 1, step).encode(), states)
    return case, lambda end: end[0, 1] == WINDOW + 256


def temporary_copy(target, store):
    states = scatter_states()
    vector(states, 4)[:] = 9
    code = rig.encode(instruction("V6_vassign_tmp", target, 4), instruction(store, 1, 0, target))
    return rig.Case("copy", code, states), lambda end: (end[0, MEMORY : MEMORY + 32] == 9).all()


def reversed_pair():
    states = scatter_states()
    case = rig.Case("reversed", instruction("V6_vcombine", 3, 1, 0).encode(), states)
    return case, lambda end: (vector(end, 2) == 7).all() and (vector(end, 3) == vector(states, 0)).all()


def library_step_on_a_denormal_tie():
    """QEMU 7.2 rounds this to even, as we do."""
    states = rig.blank_states(vectors=False)
    states[0, 1:3] = 0x3F00_0000, 0x0049_30B5
    case = rig.Case("tie", instruction("F2_sffma_lib", 0, 1, 2).encode(), states)
    return case, lambda end: end[0, 0] == 0x0024_985A


def float_conversion():
    """QEMU has no HVX floating point, but runs a few of its encodings as something else."""
    states = scatter_states()
    case = rig.Case("convert", instruction("V6_vconv_sf_w", 2, 1).encode(), states)
    return case, lambda end: (vector(end, 2, "f4") == 7).all()


DISAGREEMENTS = {
    "denormal tie": library_step_on_a_denormal_tie,
    "float conversion": float_conversion,
    "frame key": frame_round_trip,
    "scatter region": scatter_past_the_region,
    "gather region": gather_past_the_region,
    "gather alignment": gather_to_a_misaligned_address,
    "new predicate": jump_on_an_even_predicate,
    "scatter offsets": scatter_keeps_its_offsets,
    "release by immediate": lambda: release_advances("V6_vS32b_srls_pi", 2),
    "release by modifier": lambda: release_advances("V6_vS32b_srls_ppu", 0),
    "tmp onto itself": lambda: temporary_copy(4, "V6_vS32b_ai"),
    "new of tmp": lambda: temporary_copy(24, "V6_vS32b_new_ai"),
    "reversed pair": reversed_pair,
}


@pytest.mark.parametrize("name", DISAGREEMENTS)
def test_we_follow_the_architecture(name):
    case, is_right = DISAGREEMENTS[name]()
    assert is_right(rig.simulate([case])[0])


@pytest.mark.parametrize("name", DISAGREEMENTS)
def test_qemu_does_not(name):
    """If a later QEMU mends one, the differential tests should stop avoiding it."""
    case, is_right = DISAGREEMENTS[name]()
    assert not is_right(rig.emulate(tool("qemu-hexagon-10"), [case])[0])


def test_qemu_tests_bit_0_for_other_uses_of_a_new_predicate():
    case, _ = jump_on_an_even_predicate()
    case.code = rig.encode(instruction("C2_tfrrp", 0, 0), instruction("C2_cmovenewit", 0, 1, 5))
    assert rig.emulate(tool("qemu-hexagon-10"), [case])[0][0, 1] == 0


@pytest.mark.parametrize("name", ["J2_unpause", "Y4_trace", "Y6_diag", "Y6_diag0", "Y6_diag1"])
def test_hints_change_nothing(name):
    states = scatter_states()
    hint = instruction(name, *[0] * len(table().forms[name].operands))
    assert (rig.run_packet(states, hint) == rig.run_packet(states, instruction("A2_nop"))).all()


@pytest.mark.parametrize("name", ["A2_addsat", "A2_subsat", "S2_packhl"])
def test_a_deprecated_encoding_does_what_its_successor_does(name):
    states = cases.random_states(0, 64, vectors=False)
    old, new = (rig.run_packet(states, instruction(form, 0, 2, 3)) for form in (f"dep_{name}", name))
    assert (old == new).all()


@pytest.mark.parametrize(
    ("name", "values", "reason"), [("Y2_tlbw", (0, 2), "privileged"), ("V6_zextract", (0, 0), "Z buffer")]
)
def test_an_unmodelled_form_is_refused_by_name_and_address(name, values, reason):
    with pytest.raises(SimulationError, match=f"{name}.*{reason}") as raised:
        rig.run_packet(rig.blank_states(), instruction(name, *values))
    assert raised.value.address == rig.case_address(0)


def test_only_system_forms_count_as_privileged():
    forms = [
        form for form in table().forms.values() if not lookup(form) and "privileged" in why_unmodelled(form)
    ]
    assert {form.name for form in forms if form.name[0] not in "GY"} == {"J2_rte", "L4_loadw_phys"}
