"""Builds an ONNX model with TVM, tunes it with the simulator as the measure, and runs it there."""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import math
import multiprocessing
import signal
import struct
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tvm
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx
from tvm.s_tir import Schedule, meta_schedule
from tvm.s_tir.schedule import Trace

from benchmarks.c_peers import CLANG_FLAGS, PEERS
from benchmarks.workloads import Array, normal
from hvxdsl.sim import Machine, SimulationError

# TVM's own "hexagon" kind of target supplies the tuning rules, but needs the SDK to build.
_RULES_TARGET = tvm.target.Target("qcom/hexagon-v73")
_LLVM = {
    "kind": "llvm",
    "mtriple": "hexagon",
    "mcpu": "hexagonv73",
    "mattr": ["+hvxv73", "+hvx-length128b", "+hvx-qfloat"],
}
_BUILD_TARGET = tvm.target.Target(_LLVM, host=_LLVM)
_VECTOR, _STACK, _WORKSPACE = 128, 1 << 20, 16 << 20
_UNROLLS = [0, 16, 64, 512]
_BUILD_SECONDS = 4
_REGISTER_TILES = ((4, 4, 1), (2, 4, 4), (4, 2, 4))
_CPU, _FLOAT, _TENSOR_POINTER = 1, 2, 7


def imported(model: onnx.ModelProto) -> tvm.IRModule:
    """With what suits HVX best: channels last, and polynomials for exp and erf."""
    passes = [
        relax.transform.DecomposeOpsForInference(),
        relax.transform.ConvertLayout({"relax.nn.conv2d": ["NHWC", "HWIO"]}),
        relax.transform.FastMathTransform(),
        relax.get_pipeline("zero"),
        relax.transform.DeadCodeElimination(),
    ]
    return tvm.transform.Sequential(passes)(from_onnx(model))


def calls(module: tvm.IRModule) -> Iterator[tuple[Any, str, Sequence[Any]]]:
    """The result, the function's name and the arguments of each."""
    for block in module["main"].body.blocks:
        for binding in block.bindings:
            function, arguments = binding.value.args
            yield binding.var, function.name_hint, arguments.fields


def task(module: tvm.IRModule, name: str) -> tvm.IRModule:
    return tvm.IRModule({"main": module[name].with_attr("global_symbol", "main")})


def _shapes(function: tvm.IRModule) -> list[tuple[int, ...]]:
    return [tuple(map(int, each.shape)) for each in meta_schedule.arg_info.ArgInfo.from_entry_func(function)]


@functools.cache
def _runtime() -> bytes:
    command = ["clang-22", *CLANG_FLAGS, str(PEERS / "tvm_runtime.c"), "-o", "-"]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


def _write(function: tvm.IRModule, path: Path, seconds: float) -> None:
    signal.setitimer(signal.ITIMER_PROF, seconds)
    tvm.tirx.build(function, _BUILD_TARGET).write_to_file(str(path), "o")


def _built(function: tvm.IRModule, seconds: float) -> bytes:
    """LLVM takes minutes over some tiles, so it runs in a process that a timer can end. 0 is no limit."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "function.o")
        builder = multiprocessing.get_context("fork").Process(target=_write, args=(function, path, seconds))
        builder.start()
        builder.join()
        if builder.exitcode:
            raise ChildProcessError("TVM did not build the function")
        return path.read_bytes()


def run(
    function: tvm.IRModule, inputs: Sequence[Array], budget: int | None = None, seconds: float = 0
) -> tuple[int, Array]:
    """Its core cycles and its result. It fails after `budget` packets, or `seconds` of building."""
    shapes, code = _shapes(function), _built(function, seconds)
    with Machine(strict_alignment=False, stack_bytes=_STACK, packet_budget=budget) as machine:
        module = machine.load([code, _runtime()])

        def placed(content: bytes) -> Any:
            buffer = machine.allocate(len(content) + _VECTOR, "argument")
            buffer.bytes[: len(content)] = np.frombuffer(content, np.uint8)
            return buffer

        buffers = [placed(each.tobytes()) for each in (*inputs, np.zeros(shapes[-1], "f4"))]
        arguments = b""
        for buffer, shape in zip(buffers, shapes, strict=True):
            sizes = placed(np.array(shape, np.int64).tobytes()).address
            tensor = struct.pack(
                "<I3i2BH2I4xQ", buffer.address, _CPU, 0, len(shape), _FLOAT, 32, 1, sizes, 0, 0
            )
            arguments += struct.pack("<i4xQ", _TENSOR_POINTER, placed(tensor).address)
        module.call("use_workspace", machine.allocate(_WORKSPACE, "workspace"))
        result = module.call("__tvm_ffi_main", 0, placed(arguments), len(shapes), placed(b""))
        if result.value:
            raise SystemExit("TVM's function refused its arguments")
        output = np.array(buffers[-1].bytes[:-_VECTOR]).view("f4").reshape(shapes[-1])
        return result.core_cycles, output


def _context(function: tvm.IRModule) -> meta_schedule.TuneContext:
    rules = meta_schedule.schedule_rule
    one_thread = rules.ParallelizeVectorizeUnroll(-1, _VECTOR, _UNROLLS, True)
    kept = [
        one_thread if isinstance(each, rules.ParallelizeVectorizeUnroll) else each
        for each in meta_schedule.ScheduleRule.create("hexagon")
    ]
    space = meta_schedule.space_generator.PostOrderApply(sch_rules=kept)
    return meta_schedule.TuneContext(
        function,
        target=_RULES_TARGET,
        space_generator=space,
        search_strategy="replay-trace",
        rand_state=1,
        num_threads=1,
    )


def scheduled(function: tvm.IRModule, trace: Any) -> tvm.IRModule:
    schedule = Schedule(function)
    Trace.apply_json_to_schedule(trace, schedule)
    return schedule.mod


def _replayed(context: meta_schedule.TuneContext, trace: Trace | None) -> Schedule | None:
    if trace is None:
        return None
    schedule = Schedule(context.mod, seed=1)
    trace.apply_to_schedule(schedule, remove_postproc=True)
    schedule.enter_postproc()
    return schedule if all(each.apply(schedule) for each in context.space_generator.postprocs) else None


def _unrolled(trace: Trace, choice: int) -> Trace:
    for each in [each for each in trace.insts if each.kind.name == "SampleCategorical"]:
        trace = trace.with_decision(each, choice, remove_postproc=True)
    return trace


def _in_register_tiles(trace: Trace, rows: int, vectors: int, depth: int) -> Trace:
    """A product as one would tile it by hand. Rows split in three, and then columns and depths in two."""
    splits = [each for each in trace.insts if each.kind.name == "SamplePerfectTile"]
    sizes = [[*map(int, trace.decisions[each])] for each in splits]
    columns = next((at for at, each in enumerate(sizes) if len(each) == 2), None)
    if columns is None:
        return trace
    wanted = {columns - 1: rows, columns: vectors, len(splits) - 1: depth}
    for at, (split, factors) in enumerate(zip(splits, sizes, strict=True)):
        extent = math.prod(factors)
        inner = math.gcd(extent, wanted.get(at, 1))
        trace = trace.with_decision(split, [extent // inner, *[1] * (len(factors) - 2), inner], True)
    return trace


def _retiled(trace: Trace, seed: int) -> Trace | None:
    """It calls past `Mutator.apply`, which takes no seed."""
    return meta_schedule._ffi_api.MutatorApply(meta_schedule.mutator.MutateTileSize(), trace, seed)


def tune(function: tvm.IRModule, candidates: int) -> Any:
    """The best one's trace, as JSON.

    Half are likely register tiles or are drawn at random, and the rest change the tiles of the best so far.
    Unrolling is slow to build, so they have little, and only the winner is tried with each amount.
    """
    context, inputs = _context(function), [normal(*shape) for shape in _shapes(function)[:-1]]
    context.pre_tuning(candidates // 2, candidates // 2, context.generate_design_space())
    drawn = [_unrolled(each.sch.trace, 1) for each in context.generate_measure_candidates()]
    drawn[: len(_REGISTER_TILES)] = (
        _in_register_tiles(trace, *tile) for trace, tile in zip(drawn, _REGISTER_TILES, strict=False)
    )
    fewest, best, tried = None, drawn[0], set[str]()
    retiled = (_retiled(best, seed) for seed in range(1, 2 * candidates) if len(tried) < candidates)
    unrolled = (_unrolled(best, choice) for choice in range(len(_UNROLLS)))
    for trace in itertools.chain(drawn, retiled, unrolled):
        if (schedule := _replayed(context, trace)) is None or str(schedule.trace) in tried:
            continue
        tried.add(str(schedule.trace))
        # A packet takes at least a cycle, so one that needs more packets than the best has cycles has lost.
        with contextlib.suppress(SimulationError, ChildProcessError):
            cycles, _ = run(schedule.mod, inputs, fewest, _BUILD_SECONDS)
            print(cycles, flush=True)
            if fewest is None or cycles < fewest:
                fewest, best = cycles, schedule.trace
    return json.loads(json.dumps(best.as_json(), default=lambda number: number.value))


def run_model(module: tvm.IRModule, traces: Mapping[str, Any], x: Array) -> tuple[dict[str, int], Array]:
    """Each function's core cycles over all its calls, and the result."""
    values, totals = {module["main"].params[0]: x}, dict[str, int]()
    for result, name, arguments in calls(module):
        inputs = [
            each.value.numpy() if isinstance(each, tvm.ir.GenericConst) else values[each]
            for each in arguments
        ]
        cycles, values[result] = run(scheduled(task(module, name), traces[name]), inputs)
        totals[name] = totals.get(name, 0) + cycles
    return totals, values[result]
