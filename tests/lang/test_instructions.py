import re

import numpy as np
import pytest

import hvxdsl as hx
from hvxdsl.isa import Target, table
from tests.lang.running import edgy, run

LANES = {"sf": hx.f32, "hf": hx.f16, "b": hx.i8, "ub": hx.u8, "h": hx.i16, "uh": hx.u16, "bf": hx.u16}


def some_operand(k, x, syntax, operand):
    if operand.file is None:
        return operand.maximum
    if operand.file == "R":
        return x[0] if operand.width == 1 else (x[1], x[2])
    if operand.file != "V":
        return x.vector[0] > 0 if operand.file == "Q" else x[0] > 0
    lanes = (re.findall(rf"{operand.name}\.(\w+)", syntax) or ["w"])[0]
    dtype = {"qf32": hx.f32, "qf16": hx.f16, **LANES}.get(lanes, hx.i32)
    halves = [x.vector[32 * half].bitcast(dtype) for half in range(operand.width)]
    value = hx.Pair(*halves) if operand.width == 2 else halves[0]
    return hx.qfloat(value) if lanes.startswith("qf") else value


def keep(y, row, result):
    if isinstance(result, tuple | hx.Pair):
        for half, each in enumerate(result):
            keep(y, row + half, each)
    elif isinstance(result, hx.Predicate | hx.Condition):
        y.vector[row, 0] = (
            y.builder.op.V_vand_QR(result, 1).bitcast(hx.i32)
            if isinstance(result, hx.Predicate)
            else hx.where(result, 1, 0)
        )
    else:
        y.vector[row, 0] = (hx.normalise(result) if result.dtype.is_qfloat else result).bitcast(hx.i32)


@pytest.mark.parametrize("prefix", ["hvx.", "scalar."])
def test_every_instruction_that_only_computes_can_be_applied(prefix):
    target = Target(arch=73, ieee_fp=True)
    applied = []

    @hx.kernel
    def kernel(k):
        x, y = k.input("x", hx.i32, 64), k.output("y", hx.i32, (4000, 32))
        for name in dir(k.op):
            form = table().by_encoder.get(prefix + name)
            if form is not None and target.supports(form):
                operands = [
                    some_operand(k, x, form.syntax, each)
                    for each in form.operands
                    if each.read or not each.file
                ]
                keep(y, 4 * len(applied), getattr(k.op, name)(*operands))
                applied.append(form)

    kernel.build(target=target, opt=1)
    is_data = [
        form
        for form in table().forms.values()
        if form.is_hvx and not (form.loads or form.stores or form.is_predicated)
    ]
    left_out = {form.name for form in is_data if target.supports(form)} - {form.name for form in applied}
    assert len(applied) > 400
    assert prefix == "scalar." or all(re.search(r"hist|_tmp|rmpyz|zextract", name) for name in left_out), (
        left_out
    )


@pytest.mark.parametrize("opt", [0, 2])
def test_accumulators_pairs_aliases_and_many_restricted_scalars(opt):
    def kernel(k):
        x, y = k.input("x", hx.u8, (20, 256)), k.output("y", hx.u32, (3, 32))
        dots, rotated = k.var(hx.u32), k.var(hx.u32)
        for r in k.range(20):
            low, high = x.vector[r, 0], x.vector[r, 128]
            dots.set(k.op.Vuw_vrmpyacc_VuwVubRub(dots, k.op.V_hi_W(hx.Pair(low, high)), 0x0102_0304))
            for shift in range(8, 56, 4):
                rotated += k.op.V_valign_VVR(high, low, shift).bitcast(hx.u32)
        y.vector[0, 0], y.vector[1, 0] = dots, rotated
        y.vector[2, 0] = k.op.R_neg_R(k.op.R_popcount_P((x[0, 0], -1))).astype(hx.u32)

    x = edgy(hx.u8, 20 * 256, 1).reshape(20, 256)
    y = run(kernel, {"x": x}, opt=opt)["y"]
    np.testing.assert_array_equal(y[0], (x[:, 128:].reshape(20, 32, 4) * [4, 3, 2, 1]).sum((0, 2)))
    np.testing.assert_array_equal(
        y[1], sum(x.view("u4")[:, at : at + 32].sum(0, dtype="u4") for at in range(2, 14))
    )
    assert (y[2].view("i4") == -32 - int(x[0, 0]).bit_count()).all()
