"""One object under construction: its sections and symbols. The assembler and `Function` both fill one."""

from __future__ import annotations

from collections.abc import Sequence
from operator import itemgetter

from hvxdsl.asm.diagnostics import Diagnostics, Where
from hvxdsl.asm.objects.emit import Emitter, Fixup
from hvxdsl.asm.objects.expression import Evaluator, Symbol, references
from hvxdsl.asm.objects.layout import lay_out
from hvxdsl.asm.objects.objectfile import (
    SHN_ABS,
    SHN_UNDEF,
    ObjectFile,
    ObjectSection,
    ObjectSymbol,
    Relocation,
)
from hvxdsl.asm.objects.relocations import THREAD_LOCAL_VARIANTS
from hvxdsl.asm.objects.section import (
    SHF_ALLOC,
    SHF_EXECINSTR,
    SHF_MERGE,
    SHF_TLS,
    SHT_NOBITS,
    SHT_PROGBITS,
    Section,
)
from hvxdsl.asm.packets.member import SYMBOLIC
from hvxdsl.asm.packets.packet import Packet
from hvxdsl.errors import HvxError
from hvxdsl.isa import Target, Value


class Unit:
    def __init__(self, target: Target, *, self_contained: bool = False) -> None:
        self.target = target
        self.diagnostics = Diagnostics()
        self.sections: list[Section] = []
        # In the order of first use, which is the order of the symbol table, each with that place.
        self.symbols: dict[Symbol, Where] = {}
        self.files: list[tuple[int, str]] = []  # Each `.file`, after so many symbols.
        self.significant: list[Symbol] | None = None
        self._self_contained = self_contained
        self.text = self.add_section(Section(".text", SHT_PROGBITS, SHF_ALLOC | SHF_EXECINSTR))
        self.text.alignment = 4

    def add_section(self, section: Section) -> Section:
        self.sections.append(section)
        if section.group is not None:
            self.use(section.group[0], None)
        self.use(section.symbol, None)
        return section

    def use(self, value: Value, where: Where) -> None:
        for symbol, _ in references(value):
            self.symbols.setdefault(symbol, where)

    def bind(self, symbol: Symbol, section: Section, where: Where) -> None:
        if symbol.is_defined or symbol.common:
            raise HvxError(f"{symbol} is already defined")
        section.bind(symbol)
        self.symbols.setdefault(symbol, where)
        if section.flags & SHF_TLS:
            symbol.kind = "TLS"

    def here(self, section: Section) -> Symbol:
        """A new, nameless label."""
        symbol = Symbol(".")
        symbol.temporary = True
        self.bind(symbol, section, None)
        return symbol

    def add_packet(self, packet: Packet, section: Section, where: Where) -> None:
        if packet.steps & SYMBOLIC:
            for _, member, index in packet.symbolic_operands():
                self.use(member.instruction.values[index], where)
        section.add_packet(packet, where)

    def finish(self) -> ObjectFile:
        """Lay everything out. Raises AssemblyError if there has been any error."""
        lay_out(self.sections, self.symbols, self.diagnostics)
        emitters = [Emitter(section, self.diagnostics, self._self_contained) for section in self.sections]
        result = _Exporter(self, emitters).result
        self.diagnostics.raise_errors()
        result.warnings = tuple(self.diagnostics.all())
        return result


class _Exporter:
    """Decides which symbols the object lists, and which of them each relocation names."""

    def __init__(self, unit: Unit, emitters: Sequence[Emitter]) -> None:
        self._unit = unit
        self._evaluator = Evaluator()
        self._sections = {
            section: ObjectSection(
                section.name,
                section.kind,
                section.flags,
                section.alignment,
                bytes(emitter.content),
                section.entry_size,
            )
            for section, emitter in zip(unit.sections, emitters, strict=True)
        }
        self._needed: dict[Symbol, ObjectSymbol] = {}
        for (section, finished), emitter in zip(self._sections.items(), emitters, strict=True):
            if section.kind == SHT_NOBITS and (emitter.fixups or finished.content.strip(b"\0")):
                unit.diagnostics.error(
                    None, HvxError(f"{section.name} has no contents, so it can hold only zeros")
                )
            finished.packets = sorted(
                ((at.address + offset, where) for at, offset, where in section.packets), key=itemgetter(0)
            )
            for offset, where in [packet for packet in finished.packets if packet[0] % 4][:1]:
                message = f"this packet begins at byte {offset}, which is no multiple of 4, so it cannot run"
                unit.diagnostics.warn(where, message, "Align it to 4 bytes after the data above.")
            for fixup in emitter.fixups:
                try:
                    finished.relocations.append(self._relocation(fixup))
                except HvxError as error:
                    unit.diagnostics.error(fixup.where, error)
            if section.group is not None:
                finished.group = self._need(section.group[0]), section.group[1]
            if section.linked is not None and section.linked.section is not None:
                finished.linked = self._sections[section.linked.section]
        significant = None
        if unit.significant is not None:
            known = [symbol for symbol in unit.significant if symbol in unit.symbols]
            significant = [
                self._need(each.section.symbol if each.temporary and each.section else each) for each in known
            ]
        self.result = ObjectFile(
            unit.target, list(self._sections.values()), self._symbol_table(), significant
        )

    def _need(self, symbol: Symbol) -> ObjectSymbol:
        if symbol not in self._needed:
            self._needed[symbol] = ObjectSymbol(symbol.name, SHN_UNDEF)
        return self._needed[symbol]

    def _relocation(self, fixup: Fixup) -> Relocation:
        symbol, addend = fixup.term.plus, fixup.term.constant
        if not -(1 << 31) <= addend < 1 << 32:
            raise HvxError(f"the constant {addend} does not fit in 32 bits")
        if symbol is None:
            return Relocation(fixup.offset, fixup.kind, None, addend, fixup.where, fixup.operand)
        if symbol.temporary and not symbol.is_defined:
            raise HvxError(f"the label {symbol} is not defined")
        if fixup.term.variant in THREAD_LOCAL_VARIANTS:
            symbol.kind = "TLS"
        base = self._evaluator.definition(symbol)
        section = base.plus and base.plus.section
        if base.plus and section and symbol.binding in (None, "LOCAL"):
            # The linker moves the pieces of a merged section, so an offset from one must keep its symbol.
            keeps_symbol = section.flags & SHF_TLS or (section.flags & SHF_MERGE and addend)
            if not keeps_symbol and symbol.kind != "GNU_IFUNC":
                symbol, addend = section.symbol, addend + base.plus.address + base.constant
        return Relocation(fixup.offset, fixup.kind, self._need(symbol), addend, fixup.where, fixup.operand)

    def _describe(self, symbol: Symbol) -> ObjectSymbol | None:
        """The symbol's entry, if the table should list it."""
        is_needed = symbol in self._needed
        if not is_needed and (symbol.kind == "SECTION" or (symbol.temporary and symbol.binding is None)):
            return None
        base = self._evaluator.definition(symbol)
        if base.minus is not None:
            raise HvxError(f"{symbol} subtracts {base.minus}, which is in another section")
        if base.plus not in (None, symbol) and base.plus and base.plus.section is None and not is_needed:
            return None
        entry = self._need(symbol)
        entry.kind, entry.visibility, size = symbol.kind, symbol.visibility, symbol.size
        if symbol.common is not None:
            entry.value, entry.section = symbol.common
        elif base.plus is None:
            entry.value, entry.section = base.constant, SHN_ABS
        elif base.plus.section is not None:
            entry.value, entry.section = base.plus.address + base.constant, self._sections[base.plus.section]
            entry.kind = (
                base.plus.kind if entry.kind == "NOTYPE" and base.plus.kind != "SECTION" else entry.kind
            )
            size = base.plus.size if size is None else size
        entry.size = 0 if size is None else self._evaluator.constant(size)
        entry.binding = symbol.binding or ("GLOBAL" if entry.section == SHN_UNDEF else "LOCAL")
        return entry

    def _symbol_table(self) -> list[ObjectSymbol]:
        unit = self._unit
        for symbol in self._needed:
            unit.symbols.setdefault(symbol, None)
        files = [(count, ObjectSymbol(name, SHN_ABS, kind="FILE")) for count, name in unit.files]
        signatures = {section.group[0] for section in unit.sections if section.group}
        local: list[ObjectSymbol] = []
        others = []
        for count, (symbol, where) in enumerate(unit.symbols.items()):
            try:
                entry = self._describe(symbol)
            except HvxError as error:
                unit.diagnostics.error(where, error)
                continue
            if (
                entry is not None
                and symbol in signatures
                and not symbol.is_defined
                and symbol.binding is None
            ):
                entry.binding = "LOCAL"
            if entry is not None and entry.binding == "LOCAL":
                # The first file comes before every symbol, even those used above it.
                while files and (not local or files[0][0] <= count):
                    local.append(files.pop(0)[1])
                local.append(entry)
            elif entry is not None:
                others.append(entry)
        return [*local, *(entry for _, entry in files), *others]
