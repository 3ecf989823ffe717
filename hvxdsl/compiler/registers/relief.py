"""What the next attempt gives up when the allocator has failed."""

from __future__ import annotations

from hvxdsl.compiler.ir.linear import Value
from hvxdsl.compiler.ir.machine import MachineWriter
from hvxdsl.compiler.ir.nodes import Loop, Node, Op, layout
from hvxdsl.compiler.ir.registers import Limits
from hvxdsl.compiler.registers.allocate import Failure
from hvxdsl.errors import HvxError
from hvxdsl.isa import Form

# Some operands must be in r0 to r7. This many values may stay there throughout a loop: at first, and at last.
_LOW_RESIDENTS = (5, 0)


class Relief:
    def __init__(self, lowered: list[Node]) -> None:
        self.lowered = lowered
        self.limits = Limits()
        self.low_residents = iter(_LOW_RESIDENTS)

    def give_way(self, failures: list[Failure]) -> None:
        """Copy operands into the low registers if those ran out, and otherwise lower the limits."""
        if any(each.is_restricted for each in failures):
            residents = next(self.low_residents, None)
            if residents is not None:
                for node in self.lowered:
                    _copy_restricted_operands(node.body if isinstance(node, Loop) else [], residents, {})
                _copy_restricted_operands(self.lowered, 0, {}, nested=False)
                return
        worst = {(each.origin, each.file): each.pressure for each in failures}
        if not sum(self.limits.lower(origin, file, pressure) for (origin, file), pressure in worst.items()):
            raise HvxError(
                "no assignment of registers was found", hint="This is a bug in hvxdsl; please report it."
            )


def _copy_restricted_operands(
    nodes: list[Node], keep: int, kept: dict[Value, None], nested: bool = True
) -> None:
    """Beyond the first `keep`, each is copied to a low register just before its use."""
    writer = MachineWriter()
    for node in nodes:
        if isinstance(node, Op) and isinstance(node.code, Form):
            writer.location = node.location
            for position in layout(node.code).restricted:
                value = node.value(position)
                if len(kept) < keep:
                    kept[value] = None
                if value not in kept:
                    node.args = (*node.args[:position], writer.move(value), *node.args[position + 1 :])
        elif isinstance(node, Loop) and nested:
            _copy_restricted_operands(node.body, keep, kept)
        writer.nodes.append(node)
    nodes[:] = writer.nodes
