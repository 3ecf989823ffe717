"""Libraries whose bodies are written with encoders, so that a test can plant a fault in them."""

import numpy as np

import hvxdsl as hx
from hvxdsl.elf.signature import TensorSpec, Variant
from hvxdsl.encoders import R, Target, V, hvx, scalar
from hvxdsl.skel import Body, Library, Options, Program
from hvxdsl.skel.handle import FORK_JOIN
from hvxdsl.skel.routines import Compiled, Draft

ROWS = 2


def body(variant, emit):
    draft = Draft(Target(ieee_fp=True))
    emit(draft.code, draft)
    return Body(variant, Compiled("body", draft.finish({}), (), ()))


def link(name, bodies, options, parameters):
    return Library(Program(name, {name: bodies}, options, parameters))


def doubling_body(frames, extra_vectors=0, operation=hvx.Vw_vadd_VwVw):
    """y = x + x over [2, frames] integers, with a mask and a workspace that it never reads."""
    x, y = (TensorSpec(name, "i32", (ROWS, frames), valid=(1, 0)) for name in "xy")
    mask = TensorSpec("mask", "f32", (frames,))
    variant = Variant((frames, ROWS), (x, mask), (y,), 256, "mask")

    def emit(code, draft):
        loop = code.label()
        code.packet(
            scalar.R_memw_RI(R[1], R[0], 8 * variant.buffer_index("x")),
            scalar.R_memw_RI(R[2], R[0], 8 * variant.buffer_index("y")),
        )
        code.packet(scalar.R_equals_I(R[3], y.nbytes // 128 + extra_vectors))
        code.packet(scalar.loop0_R(loop, R[3]))
        code.bind(loop)
        code.packet(hvx.V_vmem_RI_post(V[0], R[1], 1 if extra_vectors <= 0 else 0))
        code.packet(operation(V[0], V[0], V[0]))
        code.packet(hvx.vmem_RIV_post(R[2], 1, V[0]), endloop=0)
        code.packet(scalar.R_equals_I(R[0], 0), scalar.jumpr_R(R[31]))

    return body(variant, emit)


def doubling(*capacities, name="twice", options=None, **faults):
    capacities = capacities or (77,)
    bodies = [doubling_body(frames, **faults) for frames in capacities]
    return link(name, bodies, options or Options(), {"frames": capacities})


@hx.kernel
def twice(k, frames=77):
    """Stands for `doubling` where a test needs its reference."""


@twice.reference
def twice_reference(x):
    return x * 2


def ramp(frames=77):
    return np.arange(1, ROWS * frames + 1, dtype="i4").reshape(ROWS, frames)


def sharing(threads, power=None):
    """Thread i writes i + `base` to y[0, i], and its stack pointer to y[1, i]."""
    base = TensorSpec("base", "i32", (), "dense")
    variant = Variant((), (base,), (TensorSpec("y", "u32", (2, threads), "dense"),), 128)

    def emit(code, draft):
        share, idle = code.label(), code.label()
        code.packet(scalar.allocframe_I(0))
        if threads > 1:
            code.packet(scalar.R_add_pc_I(R[0], share), scalar.R_equals_R(R[1], R[0]))
            code.packet(scalar.call(draft.stub(FORK_JOIN)))
        else:
            code.packet(scalar.R_equals_I(R[1], 0), scalar.call(share))
        code.packet(scalar.R_equals_I(R[0], 0))
        code.packet(scalar.dealloc_return())
        code.bind(share)
        # Long enough for every thread to be alive at once.
        code.packet(scalar.R_equals_I(R[2], 5000))
        code.packet(scalar.loop0_R(idle, R[2]))
        code.bind(idle)
        code.packet(scalar.nop(), endloop=0)
        code.packet(scalar.R_memw_RI(R[2], R[0], 8), scalar.R_memw_RI(R[3], R[0], 24))
        code.packet(scalar.R_memw_RI(R[2], R[2], 0), scalar.R_addasl_RRI(R[3], R[3], R[1], 2))
        code.packet(scalar.R_add_RR(R[2], R[2], R[1]))
        code.packet(scalar.memw_RIR(R[3], 0, R[2]), scalar.memw_RIR(R[3], 4 * threads, R[29]))
        code.packet(scalar.jumpr_R(R[31]))

    return link("sharing", [body(variant, emit)], Options(threads=threads, power=power), {})
