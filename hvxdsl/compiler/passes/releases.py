"""Making gathers and scatters visible to other readers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache

from hvxdsl.compiler.ir.linear import Linear, Value
from hvxdsl.compiler.ir.nodes import Buffer, Kind, Loop, Node, Op, Pseudo, walk


def add_releases(nodes: list[Node], reserve: Callable[[], Buffer]) -> None:
    """Wait for gathers and scatters wherever another reader may come next: a callee, a copy or a thread.

    Only the thread's own loads wait by themselves. `reserve` gives a vector of VTCM for each thread.
    """
    own = cache(reserve)

    def hands_over(node: Node) -> bool:
        return node.kind is Kind.PARALLEL if isinstance(node, Loop) else node.code is Pseudo.CALL

    def released(region: list[Node]) -> Iterator[Node]:
        pending: Op | None = None
        for node in [*region, None]:
            inside = [] if node is None else [*walk([node])]
            if node is None or any(map(hands_over, inside)):
                if pending is not None:
                    arguments = ("V6_vS32b_srls_ai", own(), Linear(0))
                    yield Op(Pseudo.INDEXED, (Value("V"),), arguments, pending.location)
                pending = None
                if isinstance(node, Loop):
                    node.body[:] = released(node.body)
            else:
                issued = (each for each in inside if isinstance(each, Op) and each.code is Pseudo.INDEXED)
                pending = next(issued, pending)
            if node is not None:
                yield node

    if any(isinstance(node, Op) and node.code is Pseudo.INDEXED for node in walk(nodes)):
        nodes[:] = released(nodes)
