"""What a kernel's function writes into as it runs: operations, open loops, and variables."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from hvxdsl.compiler.ir.linear import Linear, Value
from hvxdsl.compiler.ir.nodes import Carried, Kind, Loop, Node, Op, Pseudo
from hvxdsl.compiler.ir.writer import Writer
from hvxdsl.errors import HvxError, Location, call_chain, user_location
from hvxdsl.isa import Target

if TYPE_CHECKING:
    from hvxdsl.lang.builder import Builder
    from hvxdsl.lang.tracing.state import Snapshot

MOST_OPERATIONS = 200_000
MOST_NESTING = 32
MOST_CALL_DEPTH = 16

# A vector register, or a scalar.
Part = Value | Linear

# Set during a trace that is only compared with the real one, and in which a body may run many times.
rehearsing = ContextVar("rehearsing", default=False)


def plain(thing: Any) -> Any:
    """A NumPy number or boolean as Python's, whose arithmetic neither wraps nor rounds to a narrow type."""
    return thing.item() if isinstance(thing, np.generic) else thing


def mistake(message: str, hint: str | None = None) -> HvxError:
    """An error at the user's line."""
    return HvxError(message, location=call_chain(through_routines=True), hint=hint)


@dataclass(eq=False)
class Scope:
    """The kernel's body, or that of a loop or branch in it."""

    loop: Loop | None
    nodes: list[Node]
    is_open: bool = True
    is_certain: bool = True  # Whether every loop around it has a known number of trips, and no branch does.
    carrying: list[tuple[Traced, list[Part]]] = field(default_factory=list)
    last_branch: tuple[Loop | None, Traced] | None = None  # With its condition, for k.otherwise.
    snapshot: Snapshot | None = None  # Of Python's state as it opened.
    has_left: Linear | None = None  # 1 if a k.leave in it was taken, else 0.
    is_remainder: bool = False  # A branch round what follows a k.leave. It closes with the scope around it.


class Traced:
    """Something that exists on the DSP. It can be used only while the scope that made it is open."""

    __array_ufunc__ = None  # So that a NumPy number on the left defers to our operators.

    def __init__(self, recorder: Recorder, parts: list[Part]) -> None:
        self._recorder = recorder
        self._parts = parts
        self._scope = recorder.scopes[-1]

    @property
    def builder(self) -> Builder:
        """The builder of the kernel that it belongs to."""
        return self._recorder.builder

    def _read(self) -> list[Part]:
        if not self._scope.is_open and not rehearsing.get():
            loop = self._scope.loop
            if loop is None:
                raise mistake("this value belongs to a kernel or a routine that has already been recorded")
            noun = "k.when" if loop.kind is Kind.BRANCH else "loop"
            line = loop.location.line if loop.location else "?"
            place = f"inside the {noun} at line {line}, which"
            if self._scope.is_remainder:
                place = f"after the k.leave at line {line}, in a body that"
            raise mistake(
                f"this uses a value made {place} has ended",
                "Carry it out in a k.var that is declared before, and changed by += or .set().",
            )
        return self._parts

    def __bool__(self) -> bool:
        raise mistake(
            "Python cannot test a value that exists only on the DSP, as if, and, or, not, min and max do",
            "Use hx.where, k.when or k.loop; & | ~ for and, or, not; hx.minimum and hx.maximum.",
        )

    def __index__(self) -> int:
        raise mistake(
            "Python needs a number here, but this value exists only on the DSP",
            "Loop with k.range, index a k.table, convert with .astype, and compute with hx.math.",
        )

    def __array_function__(self, function: Any, *_: object) -> NoReturn:
        raise mistake(
            f"NumPy's {function.__name__} cannot take a value that exists only on the DSP",
            "Use the functions of hvxdsl, such as hx.where, hx.clip and hx.reduce_sum.",
        )

    def __copy__(self) -> Traced:
        return self

    def __deepcopy__(self, memo: object) -> Traced:
        return self.__copy__()


def refuse_hashing(value: Traced) -> NoReturn:
    raise mistake(
        f"Python cannot hash {value!r}, which exists only on the DSP, as sets, dictionaries and caches do",
        "Compare it with ==, under k.when or hx.where, or index a k.table.",
    )


class Recorder(Writer):
    def __init__(self, builder: Builder, target: Target) -> None:
        super().__init__()
        self.builder, self.target = builder, target
        self.scopes = [Scope(None, self.nodes)]
        self.variables: list[weakref.ref[Traced]] = []
        self.counters: set[Value] = set()
        self.count = 0
        self.call_depth = 0
        # For a value that integer arithmetic made: the result, the operator and its operands.
        self.derivations: dict[Value, tuple[Linear, str, Linear, Linear]] = {}
        self.unentered: Location | None = None  # Of a k.when that no with statement has entered.

    def add(self, op: Op) -> tuple[Value, ...]:
        self.count += 1
        if self.count > MOST_OPERATIONS:
            raise mistake(
                f"a kernel may record at most {MOST_OPERATIONS:,} operations",
                "Python's range unrolls; k.range loops on the DSP.",
            )
        self.check_entered()
        op.location = user_location()
        return super().add(op)

    def derive(self, result: Linear, operator: str, left: Linear, right: Linear) -> None:
        for value in result.terms:
            if value not in left.terms and value not in right.terms:
                self.derivations[value] = result, operator, left, right

    @contextmanager
    def routine(self, body: Scope) -> Iterator[None]:
        """Record a routine into `body`. It can read its caller's values, but is inside none of its loops."""
        if self.call_depth >= MOST_CALL_DEPTH:
            raise mistake(
                f"routines may call each other at most {MOST_CALL_DEPTH} deep", "They cannot recurse."
            )
        self.check_entered()
        outer = self.nodes, self.scopes, self.variables, self.counters, self.count, self.call_depth
        self.nodes, self.scopes, self.variables, self.counters, self.count = body.nodes, [body], [], set(), 0
        self.call_depth += 1
        try:
            yield
            self.check_entered()
            self.close(body)
        finally:
            self.nodes, self.scopes, self.variables, self.counters, self.count, self.call_depth = outer

    def check_entered(self) -> None:
        if self.unentered is not None:
            raise HvxError("k.when and k.otherwise need a with statement", location=self.unentered)

    @property
    def parallel_scope(self) -> Scope | None:
        return next((scope for scope in self.scopes if scope.loop and scope.loop.shared), None)

    def open(self, loop: Loop) -> Scope:
        if len(self.scopes) > MOST_NESTING:
            raise mistake(f"loops and branches may nest at most {MOST_NESTING} deep")
        self.counters.add(loop.counter)
        is_certain = self.scopes[-1].is_certain and loop.condition is None and loop.trips.known is not None
        scope = Scope(loop, loop.body, is_certain=is_certain)
        variables = [
            each for reference in self.variables if (each := reference()) is not None and each._scope.is_open
        ]
        self.variables = [*map(weakref.ref, variables)]
        # Which variables the body changes is not known yet, so all are carried; the compiler drops the rest.
        for variable in variables if loop.kind is not Kind.PARALLEL and not loop.shared else ():
            params = [part.twin() if isinstance(part, Value) else Value("R") for part in variable._parts]
            for init, param in zip(variable._parts, params, strict=True):
                loop.carried.append(Carried(init, param, param, param.twin()))
            scope.carrying.append((variable, variable._parts))
            variable._parts = [*map(as_part, params)]
        self.nodes.append(loop)
        self.scopes.append(scope)
        self.nodes = loop.body
        return scope

    def skip_the_rest(self, has_left: Linear, stays: Value | None = None) -> None:
        """What follows in this scope runs only if the loop has not been left."""
        outer = self.scopes[-1]
        stays = stays or self.apply("C2_cmpeq", has_left, Linear(0))
        outer.has_left = has_left
        scope = self.open(Loop(Kind.BRANCH, Value("R", 0, 0), Linear(1), user_location(), condition=stays))
        scope.is_remainder, scope.snapshot = True, outer.snapshot

    def close(self, scope: Scope) -> None:
        while (last := self.scopes[-1]) is not scope:
            if not last.is_remainder:
                raise left_open(last)
            self._close(last)
            if last.has_left is not None:
                self.scopes[-1].has_left = _carried_out(last, otherwise=1)
        is_loop = scope.loop is not None and scope.loop.kind is Kind.LOOP
        if scope.has_left is not None and is_loop:
            self.add(Op(Pseudo.AGAIN, (), (self.apply("C2_cmpeq", scope.has_left, Linear(0)),), None))
        self._close(scope)
        if scope.has_left is not None and not is_loop:
            self.skip_the_rest(_carried_out(scope, otherwise=0))

    def _close(self, scope: Scope) -> None:
        scope.is_open, scope.snapshot = False, None
        if scope.loop is None:
            return
        self.scopes.pop()
        self.nodes = self.scopes[-1].nodes
        carried = iter(scope.loop.carried)
        for variable, before in scope.carrying:
            mine = [next(carried) for _ in before]
            for each, part in zip(mine, variable._parts, strict=True):
                each.next = part
            is_unchanged = all(each.next == as_part(each.param) for each in mine)
            variable._parts = before if is_unchanged else [as_part(each.result) for each in mine]


def _carried_out(branch: Scope, otherwise: int) -> Linear:
    """Whether the loop has been left, after a branch that may not have run."""
    assert branch.loop is not None and branch.has_left is not None
    result = Value("R")
    branch.loop.carried.append(Carried(Linear(otherwise), Value("R"), branch.has_left, result))
    return Linear.of(result)


def as_part(value: Value) -> Part:
    return Linear.of(value) if value.file == "R" else value


def left_open(scope: Scope) -> HvxError:
    location = scope.loop.location if scope.loop else None
    return HvxError(
        "this loop runs on the DSP, so break and return cannot leave it",
        location=location,
        hint="Use k.leave.",
    )
