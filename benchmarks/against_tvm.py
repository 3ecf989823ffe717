"""`hvx compile` against tuned TVM, in core cycles on one thread, on a MiniLM layer and a ResNet stage.

Run it with `python -m benchmarks.against_tvm`, after `pip install apache-tvm==0.27.0.post1
apache-tvm-ffi==0.1.14.post0`; it needs clang-22 too. A function that has no trace in peers/tvm_traces.json is
tuned first, which takes a minute or two, and its winner is kept there. It exits with 1 under a ratio of 2.
"""

from __future__ import annotations

import json
import sys
from typing import Any

import hvxdsl as hx
from benchmarks import blocks, tvm_peer
from benchmarks.c_peers import PEERS
from benchmarks.models import snr
from benchmarks.workloads import normal
from hvxdsl.files import write_files
from hvxdsl.graph.reference import Reference

TRACES = PEERS / "tvm_traces.json"
MODELS = {"MiniLM layer": blocks.minilm_layer, "ResNet stage": blocks.resnet_stage}
CANDIDATES_FOR_PRODUCTS, CANDIDATES_FOR_THE_REST = 32, 24
REQUIRED_RATIO, LEAST_DB = 2, 80


def tuned(model: str, module: Any) -> dict[str, Any]:
    kept: dict[str, Any] = json.loads(TRACES.read_text()) if TRACES.exists() else {}
    for _, name, _ in tvm_peer.calls(module):
        if f"{model}/{name}" not in kept:
            is_product = "matmul" in name or "conv" in name
            candidates = CANDIDATES_FOR_PRODUCTS if is_product else CANDIDATES_FOR_THE_REST
            kept[f"{model}/{name}"] = tvm_peer.tune(tvm_peer.task(module, name), candidates)
            lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(trace)}" for key, trace in kept.items())
            write_files({TRACES: f"{{\n{lines}\n}}\n".encode()})
    return {key.removeprefix(f"{model}/"): trace for key, trace in kept.items()}


def main() -> int:
    ratios = []
    for name, make in MODELS.items():
        model = make()
        module, y = tvm_peer.imported(model), model.graph.output[0].name
        inputs = {"x": normal(*(each.dim_value for each in model.graph.input[0].type.tensor_type.shape.dim))}
        functions, theirs = tvm_peer.run_model(module, tuned(name, module), inputs["x"])
        with hx.load(hx.compile(model, threads=1)) as dsp:
            ours, cycles = dsp(**inputs)[y], dsp.last.core_cycles
        expected = Reference(model, inputs, [y])(inputs)[y]
        own_db, peer_db = snr(ours, expected), snr(theirs, expected)
        ratios.append(sum(functions.values()) / cycles)
        print(f"{name}: {cycles:,} at {own_db:.0f} dB, TVM {sum(functions.values()):,} at {peer_db:.0f} dB")
        print(*(f"  {count:>12,} {each}" for each, count in functions.items()), sep="\n")
        print(f"  {ratios[-1]:.2f}x", flush=True)
        if min(own_db, peer_db) < LEAST_DB:
            raise SystemExit(f"{name} is wrong")
    return int(min(ratios) < REQUIRED_RATIO)


if __name__ == "__main__":
    sys.exit(main())
