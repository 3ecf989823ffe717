"""Finds why a phone might refuse or miscompute a library."""

from __future__ import annotations

from hvxdsl.elf.shared import SharedObject
from hvxdsl.isa import Target
from hvxdsl.lint.code import check_code
from hvxdsl.lint.finding import Finding
from hvxdsl.lint.loading import check_loading

__all__ = ["Finding", "check_library"]


def check_library(library: SharedObject, target: Target, entry: str | None = None) -> list[Finding]:
    """`target` is the phone. Errors come first."""
    findings = [*check_loading(library, target, entry), *check_code(library, target)]
    return sorted(findings, key=lambda finding: finding.severity)
