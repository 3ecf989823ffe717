"""Loads `table.json`, which `python -m tools.recover` writes, and adds the supplement."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from hvxdsl.isa.form import Alias, Form, Operand
from hvxdsl.isa.supplement import supplement

TABLE_PATH = Path(__file__).with_name("table.json")


@dataclass(frozen=True)
class Table:
    """Every form and alias, by LLVM's opcode name and by the name of its encoder."""

    llvm_version: str
    forms: Mapping[str, Form]
    aliases: Mapping[str, Alias]
    by_encoder: Mapping[str, Form]
    aliases_by_encoder: Mapping[str, Alias]


def _tuples(record: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in record.items()}


def build_table(document: dict[str, Any], *, supplemented: bool = True) -> Table:
    operands = {key: Operand(**_tuples(record)) for key, record in document["operands"].items()}

    def fields(record: dict[str, Any]) -> dict[str, Any]:
        return {**_tuples(record), "operands": tuple([operands[key] for key in record["operands"]])}

    forms = {}
    for record in document["forms"]:
        values = fields(record)
        values["bits"] = int(values["bits"], 16)
        values["traits"] = frozenset(values.get("traits", ()))
        values["older_resources"] = {
            arch: (slots, tuple(pipes)) for arch, slots, pipes in values.get("older_resources", ())
        }
        forms[record["name"]] = Form(**values)
    aliases = {}
    for record in document["aliases"]:
        values = fields(record)
        values["form"] = forms.get(values.get("form", ""))
        values["sources"] = tuple(map(tuple, values.get("sources", ())))
        aliases[record["name"]] = Alias(**values)
    for spelling in list(supplement(forms, aliases)) if supplemented else ():
        if isinstance(spelling, Form):
            forms[spelling.name] = spelling
        else:
            aliases[spelling.name] = spelling
    return Table(
        document["llvm_version"],
        forms,
        aliases,
        {form.encoder: form for form in forms.values() if form.encoder},
        {alias.encoder: alias for alias in aliases.values() if alias.encoder},
    )


@cache
def table() -> Table:
    return build_table(json.loads(TABLE_PATH.read_bytes()))
