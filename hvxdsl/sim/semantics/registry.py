"""Finds the meaning of a form, by binding the mnemonics in its syntax to operations."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from hvxdsl.sim.semantics import (  # noqa: F401  (they fill the tables of operations)
    cabac,
    control,
    dma,
    scalar_alu,
    scalar_bits,
    scalar_float,
    scalar_lanes,
    scalar_multiply,
    vector_alu,
    vector_float,
    vector_memory,
    vector_multiply,
    vector_permute,
)
from hvxdsl.sim.semantics.context import Context
from hvxdsl.sim.semantics.scalar_memory import effective_address
from hvxdsl.sim.semantics.site import FLOAT_LANES, Site, floating, place_of, scalar, vector
from hvxdsl.sim.semantics.syntax import Statement, Term, parse
from hvxdsl.sim.semantics.values import BOOL, Value

if TYPE_CHECKING:
    from hvxdsl.isa import Form

Meaning = Callable[[Context], None]
_Evaluator = Callable[[Site], Any]

MODELLED_ARCH = 73
# Prefixes of the names of forms that we refuse, and why. Other forms without a meaning are privileged.
_REFUSED = {
    ("V6_z", "V6_vrmpyz"): "it needs the Z buffer, which is not modelled",
    ("L6_memcpy",): "we have no oracle or description of it",
    ("M8_",): "the matrix unit runs it",
    ("J2_trap1", "Y2_break"): "it calls the hypervisor or the debugger",
    ("G4_", "Y2_tfrs", "Y4_tfrs"): "it is privileged",
}
_meanings: dict[str, Meaning | None] = {}


class _UnmodelledError(Exception):
    pass


def lookup(form: Form) -> Meaning | None:
    """The function that emits the context's current instruction, or None if its form is not modelled."""
    if form.name not in _meanings:
        try:
            _meanings[form.name] = None if _refusal(form) else _bind(form, parse(form.syntax))
        except _UnmodelledError:
            _meanings[form.name] = None
    return _meanings[form.name]


def lookup_parts(form: Form) -> list[Meaning]:
    """A modelled form's statements apart. A compound's jump must see every write of its predicate."""
    return [_bind(form, (statement,)) for statement in parse(form.syntax)]


def why_unmodelled(form: Form) -> str:
    return _refusal(form) or "it is privileged"


def _refusal(form: Form) -> str | None:
    # A cache hint changes no result.
    if form.first_arch > MODELLED_ARCH and not form.name.endswith("_nt"):
        return f"it is new in V{form.first_arch}, and the model is V{MODELLED_ARCH}"
    return next((reason for prefixes, reason in _REFUSED.items() if form.name.startswith(prefixes)), None)


def _bind(form: Form, statements: tuple[Statement, ...]) -> Meaning:
    steps = [(statement, _Binder(form, statement).step()) for statement in statements]

    def meaning(context: Context) -> None:
        for statement, step in steps:
            step(Site(context, form, statement))

    return meaning


class _Binder:
    def __init__(self, form: Form, statement: Statement) -> None:
        self.form = form
        self.statement = statement
        terms = (*statement.targets, *(statement.source.arguments or ()))
        is_float = any(suffix in FLOAT_LANES for term in terms for suffix in term.suffixes)
        self.operations = (floating if is_float else vector) if form.is_hvx else scalar

    def step(self) -> Callable[[Site], None]:
        statement = self.statement
        guard = statement.guard and self._evaluator(statement.guard)
        store = next((target for target in statement.targets if target.arguments is not None), None)
        if store is None:
            action = self._evaluator(statement.source)
        else:
            # What is stored is the last argument. The operation of a memop, such as `setbit`, is the store's.
            stored = statement.source.arguments or ()
            action = self._evaluator(Term(store.name + "=", (*(store.arguments or ()), *stored)))

        def run(site: Site) -> None:
            if guard:
                condition: Value = guard(site)
                if condition.type.lanes > 1:
                    site.byte_mask = condition
                else:
                    site.when = condition.to(BOOL)
            result = action(site)
            if result is not None:
                results = result if isinstance(result, list) else [result]
                for target, value in zip(statement.targets, results, strict=True):
                    site.assign(target, value)

        return run

    def _evaluator(self, term: Term) -> _Evaluator:
        bare = self._bare_evaluator(term)
        if term.prefix in ("!", "~"):
            return lambda site: ~bare(site)
        return (lambda site: -bare(site)) if term.prefix == "-" else bare

    def _bare_evaluator(self, term: Term) -> _Evaluator:
        if term.is_address:
            return lambda site: effective_address(site, term.name)
        if term.arguments is None:
            return lambda site: site.read(term)
        shape = "=".join(
            "".join(map(self._letter, side)) for side in (self.statement.targets, term.arguments)
        )
        operation = self.operations.find(term.name, shape)
        if operation is None:
            raise _UnmodelledError
        arguments = [self._evaluator(argument) for argument in term.arguments]

        def apply(site: Site) -> Any:
            values = [argument(site) for argument in arguments]
            site.call = term
            return operation(site, *values)

        return apply

    def _letter(self, term: Term) -> str:
        if term.arguments:
            return self._letter(term.arguments[0])
        place = place_of(self.form, term)
        if place is None:
            return "R"
        return place.file if len(place.registers) == 1 else "W" if place.file == "V" else "D"
