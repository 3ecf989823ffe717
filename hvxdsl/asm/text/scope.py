"""The names of one run of the assembler, and the section that it is filling."""

from __future__ import annotations

from hvxdsl.asm.diagnostics import Where
from hvxdsl.asm.objects.expression import Evaluator, Symbol, Variant, combine
from hvxdsl.asm.objects.relocations import VARIANTS
from hvxdsl.asm.objects.section import Section, fixed_distance
from hvxdsl.asm.objects.unit import Unit
from hvxdsl.asm.text.syntax import Binary, Name, Node, String, Tag, in_64_bits
from hvxdsl.errors import HvxError
from hvxdsl.isa import Value


class Scope:
    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self.section: Section = unit.text
        self.where: Where = None
        self._symbols: dict[str, Symbol] = {".text": unit.text.symbol}
        self._last: dict[str, Symbol] = {}  # Of each numbered label: what `1b` means, and what `1f` does.
        self._next: dict[str, Symbol] = {}

    def symbol(self, name: str) -> Symbol:
        if name not in self._symbols:
            if not name or "\0" in name:
                raise HvxError("a symbol's name cannot be empty or hold a zero byte")
            self._symbols[name] = Symbol(name)
        return self._symbols[name]

    def is_defined(self, name: str) -> bool:
        return name in self._symbols and self._symbols[name].is_defined

    def add_section(self, section: Section) -> Section:
        """Its name then stands for its start, as debug information expects."""
        earlier = self._symbols.setdefault(section.name, section.symbol)
        if earlier is not section.symbol and not earlier.is_defined:
            earlier.kind, earlier.binding = section.symbol.kind, section.symbol.binding
            section.symbol = earlier
            section.bind(earlier)
        return self.unit.add_section(section)

    def _numbered(self, number: str) -> Symbol:
        if number not in self._next:
            self._next[number] = Symbol(f"{number}f")
            self._next[number].temporary = True
        return self._next[number]

    def define_label(self, name: str, *, quoted: bool = False) -> None:
        if name[:1].isdigit() and not quoted:
            number = name.lstrip("0") or "0"
            symbol = self._last[number] = self._numbered(number)
            del self._next[number]
        elif name == ".":
            raise HvxError("`.` is the current position, and cannot be a label")
        else:
            symbol = self.symbol(name)
        self.unit.bind(symbol, self.section, self.where)

    def assign(self, name: str, node: Node, *, once: bool = False) -> None:
        value = self.value(node)
        symbol = self.symbol(name)
        if symbol.section is not None or symbol.common or (once and symbol.is_defined):
            raise HvxError(f"{name} is already defined")
        self.unit.use(value, self.where)
        if symbol.value is not None and symbol.referenced:
            # What has been written with the old value keeps it.
            symbol = self._symbols[name] = symbol.successor()
        symbol.value = value
        self.unit.symbols.setdefault(symbol, self.where)

    def _named(self, node: Name | String) -> Symbol:
        name = node.text
        if isinstance(node, String) or not (name == "." or name[0].isdigit()):
            return self.symbol(name)
        if name == ".":
            return self.unit.here(self.section)
        number = name[:-1].lstrip("0") or "0"
        if name[-1] in "fF":
            return self._numbered(number)
        if number not in self._last:
            raise HvxError(f"{name} refers to a label `{number}:` above, but there is none")
        return self._last[number]

    def label_named(self, name: str) -> Symbol | None:
        """The symbol that an expression of just this name gives, unless it is a variable or `.`."""
        if name == "." or self.symbol(name).value is not None:
            return None
        self._symbols[name].referenced = True
        return self._symbols[name]

    def value(self, node: Node) -> Value:
        """Constants that are defined by now are put in, and what they decide is folded."""
        if isinstance(node, int):
            return in_64_bits(node)
        if isinstance(node, Binary):
            return combine(node.operator, self.value(node.left), self.value(node.right))
        if isinstance(node, Tag):
            raise HvxError(f"expected an expression, not @{node.text}")
        symbol = self._named(node)
        if node.variant is None and isinstance(symbol.value, int):
            return symbol.value
        symbol.referenced = True
        if node.variant is None:
            return symbol
        if node.variant.upper() not in VARIANTS:
            raise HvxError(
                f"@{node.variant} is no variant: they are {', '.join(f'@{each}' for each in VARIANTS)}"
            )
        return Variant(symbol, node.variant.upper())

    def folded(self, node: Node) -> Value:
        """As `value`, but also through variables that were set before what they depend on."""
        value = self.value(node)
        if isinstance(value, int) or (isinstance(value, Symbol) and value.value is None):
            return value
        try:
            term = Evaluator(lambda plus, minus: None).term(value)
        except HvxError:
            return value
        return term.constant if term.is_constant else value

    def constant(self, node: Node) -> int:
        value = self.value(node)
        return value if isinstance(value, int) else Evaluator(fixed_distance).constant(value)
