"""Moving each parallel region into a procedure of its own, which every thread runs."""

from __future__ import annotations

from hvxdsl.compiler.ir.linear import Linear, Value
from hvxdsl.compiler.ir.machine import from_plain_register, to_plain_register
from hvxdsl.compiler.ir.nodes import (
    VECTOR_BYTES,
    Access,
    Buffer,
    Kind,
    Loop,
    Node,
    Op,
    Procedure,
    Pseudo,
    free_values,
)
from hvxdsl.compiler.ir.writer import Rewriter
from hvxdsl.compiler.passes.floats import to_ieee, to_qfloat


def outline_threads(nodes: list[Node], threads: int) -> tuple[list[Procedure], Buffer]:
    """The routine's own procedure, then one for each parallel region; and the mailbox for their captures."""
    outliner = _Outliner(threads)
    outliner.add(_entry(Value("R", 0, 0)))
    return [Procedure(outliner.run(nodes)), *outliner.workers], outliner.mailbox


def _entry(share: Value) -> Op:
    return Op(Pseudo.ENTRY, (Value("R"), share, Value("R")), (), None)


class _Outliner(Rewriter):
    def __init__(self, threads: int) -> None:
        super().__init__()
        self.threads = threads
        self.mailbox = Buffer("mailbox", 0, writable=True)
        self.workers: list[Procedure] = []

    def visit_loop(self, loop: Loop) -> None:
        if loop.kind is not Kind.PARALLEL:
            super().visit_loop(loop)
        elif self.threads == 1:
            self.run(loop.body)
        else:
            self.fork(loop)

    def fork(self, region: Loop) -> None:
        # Vectors go first, so that they are aligned and the scalars share a few cache lines.
        captured = sorted(free_values(region), key=lambda value: value.file in "RP")
        sizes = [4 if value.file in "RP" else VECTOR_BYTES for value in captured]
        mailbox = self.mailbox
        mailbox.size = max(mailbox.size, sum(sizes))
        worker = _Worker(self.threads)
        worker.location = self.location
        for index, (value, size) in enumerate(zip(captured, sizes, strict=True)):
            address, is_scalar = Linear(sum(sizes[:index])), size < VECTOR_BYTES
            sent = self.operand(value)
            if isinstance(sent, Value):
                sent = to_ieee(self, sent) if sent.qfloat else to_plain_register(self, sent)
            self.add(Op(Pseudo.STORE, (), (sent,), self.location, Access(mailbox, address, size, True)))
            received = value.twin() if value.file == "R" else Value("R" if is_scalar else "V")
            worker.add(Op(Pseudo.LOAD, (received,), (), self.location, Access(mailbox, address, size)))
            if value.qfloat:
                worker.mapping[value] = to_qfloat(worker, received, value.qfloat)
            else:
                worker.mapping[value] = from_plain_register(worker, received, value.file)
        self.workers.append(Procedure(worker.run(region.body)))
        self.add(Op(Pseudo.FORK, (), (self.workers[-1],), self.location))


class _Worker(Rewriter):
    def __init__(self, threads: int) -> None:
        super().__init__()
        self.threads = threads
        self.share = Value("R", 0, threads - 1)
        self.add(_entry(self.share))

    def visit_loop(self, loop: Loop) -> None:
        if not loop.shared:
            super().visit_loop(loop)
            return
        trips = self.linear(loop.trips)
        most = min(trips.bounds[1], loop.counter.high + 1)
        chunk = self.floor_divide(trips + (self.threads - 1), self.threads)
        longest = -(-most // self.threads)
        if chunk.known is None:
            first = self.scalar(
                "M2_mpyi", chunk, Linear.of(self.share), low=0, high=longest * (self.threads - 1)
            )
        else:
            first = Linear.of(self.share) * chunk.known
        mine = self.minimum(self.maximum(trips - first, Linear(0)), chunk)
        self.repeat(loop, self.shell(loop, mine), [], first)
