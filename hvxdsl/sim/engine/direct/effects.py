"""What one step of a packet does, as terms."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from hvxdsl.sim.engine import state
from hvxdsl.sim.engine.direct import terms
from hvxdsl.sim.engine.direct.terms import Term

ALWAYS = terms.constant(1)


class IndirectError(Exception):
    """The direct tier has no code for this, and must call the handlers."""


class Access(NamedTuple):
    address: Term
    when: Term
    size: int
    # What a store writes.
    value: Term | None


class Put(NamedTuple):
    # The slot: a constant, except in a handler.
    place: Term
    size: int
    value: Term


class Requirement(NamedTuple):
    condition: Term
    address: Term
    stop: int


class Branch(NamedTuple):
    number: Term
    target: Term
    when: Term


@dataclass
class Effects:
    """They happen at once: every term is over the state before the step."""

    accesses: list[Access] = field(default_factory=list)
    puts: dict[Term, Put] = field(default_factory=dict)
    requirements: list[Requirement] = field(default_factory=list)
    branches: list[Branch] = field(default_factory=list)

    def get(self, size: int, place: Term) -> Term:
        if place in self.puts:
            return self.puts[place].value
        if place.kind != "constant":
            return terms.any_slot(place, size)
        return terms.constant(0xFF) if place.number == state.ALL_ONES else terms.slot(place.number, size)

    def put(self, size: int, place: Term, value: Term) -> Term:
        self.puts[place] = Put(place, size, value)
        return value

    def load(self, size: int, address: Term, when: Term) -> Term:
        if any(access.value for access in self.accesses):
            raise IndirectError
        self.accesses.append(Access(address, when, size, None))
        return terms.load(address, size)

    def store(self, size: int, address: Term, when: Term, value: Term) -> Term:
        self.accesses.append(Access(address, when, size, value))
        return value

    def require(self, stop: int, condition: Term, address: Term) -> Term:
        self.requirements.append(Requirement(condition, address, stop))
        return condition

    def branch(self, number: Term, target: Term, when: Term) -> Term:
        self.branches.append(Branch(number, target, when))
        return target
