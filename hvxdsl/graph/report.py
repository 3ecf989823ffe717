"""What becomes of each ONNX node."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from hvxdsl.graph import nodes
from hvxdsl.graph.fusion import Step
from hvxdsl.graph.importer import Imported, names_read, needed_nodes
from hvxdsl.graph.sizes import spell
from hvxdsl.graph.tiling import TileStep


def anchor_of(step: Step) -> str:
    match None if step.anchor is None else step.anchor.operation:
        case None:
            return "scalar" if step.is_scalar else "elementwise"
        case operation if isinstance(step, TileStep):
            return f"hmx {type(operation).__name__.lower()}"
        case nodes.Conv() if step.is_winograd:
            return "winograd"
        case nodes.Custom(name=name) | nodes.Recurrence(cell=name) | nodes.Reduce(kind=name):
            return name
        case operation:
            return type(operation).__name__.lower()


def kind_of(step: Step) -> str:
    """Such as "conv + add, maximum"."""
    functions = [node.operation.function for node in step.chain if isinstance(node.operation, nodes.Apply)]
    separator = " " if step.anchor is None else " + " if functions else ""
    before = f"{kind_of(step.prologue.step)}, into " if isinstance(step, TileStep) and step.prologue else ""
    return before + anchor_of(step) + separator + ", ".join(functions)


def homes(imported: Imported, steps: Sequence[Step]) -> dict[int, list[int]]:
    """The steps that do each ONNX node's work. A node that a structure absorbed is in its reader's."""
    graph, found = imported.model.graph, defaultdict[int, list[int]](list)
    for number, step in enumerate(steps):
        for origin in dict.fromkeys(node.origin for node in step.nodes):
            found[origin].append(number)
    live = {node: number for number, step in enumerate(steps) for node in step.nodes}
    readers: dict[str, list[int]] = {}
    for index in sorted(needed_nodes(graph), reverse=True):
        node = graph.node[index]
        values = [(name, x) for name in node.output if (x := imported.values.get(name)) is not None]
        absorbed = [name for name, x in values if x.node not in live and x.node.inputs and name in readers]
        shared = [live[x.node] for _, x in values if x.node in live and not _is_view(imported, index)]
        if index not in found and (inherited := readers[absorbed[0]] if absorbed else shared):
            found[index] = inherited[:1]
        for name in names_read(node) if index in found else ():
            readers[name] = found[index]
    return found


def _is_view(imported: Imported, index: int) -> bool:
    node, values = imported.model.graph.node[index], imported.values
    read, made = (
        {x.node for name in names if (x := values.get(name)) is not None}
        for names in (node.input, node.output)
    )
    return made <= read


def report(imported: Imported, steps: Sequence[Step]) -> str:
    graph, lines = imported.model.graph, []
    needed, places = needed_nodes(graph), homes(imported, steps)
    for index, node in enumerate(graph.node):
        x = next((x for name in node.output if (x := imported.values.get(name)) is not None), None)
        if index in imported.refusals:
            lines.append(f"{imported.subject(index)} {imported.refusals[index]}")
            continue
        if index not in needed:
            fate = "unused"
        elif x is None:
            fate = "waits on a refused node"
        elif isinstance(x.node.operation, nodes.Constant):
            fate = "folded"
        elif _is_view(imported, index) and index not in places:
            fate = "a view"
        else:
            fate = (
                "; ".join(f"step {number}: {kind_of(steps[number])}" for number in places.get(index, ()))
                or "only its shape is used"
            )
        lines.append(
            f"{imported.subject(index)}{'' if x is None else f' {x.dtype} {spell(x.shape)}'}: {fate}"
        )
    lines.append(
        f"{len(graph.node):,} nodes: {len(imported.refusals)} refused, the rest in {len(steps):,} steps"
    )
    return "\n".join(lines)
