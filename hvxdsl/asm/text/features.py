"""Says why a target lacks an instruction, and what would work."""

from __future__ import annotations

import re

from hvxdsl.errors import HvxError
from hvxdsl.isa import Spelling, Target, table


def _qfloat_counterpart(spelling: Spelling, target: Target) -> Spelling | None:
    """The form with the same operation and inputs whose result is a qfloat."""
    operation = re.sub(r"^\S+ \+?= ", "", spelling.syntax)
    pattern = re.compile(r"Vdd?\.qf(16|32) = " + re.escape(operation))
    forms = (
        form for form in table().forms.values() if target.supports(form) and pattern.fullmatch(form.syntax)
    )
    is_pair = spelling.operands[0].width == 2
    return min(forms, key=lambda form: (form.operands[0].width == 2) != is_pair, default=None)


def unsupported(spelling: Spelling, text: str, target: Target) -> HvxError:
    if spelling.first_arch > target.arch:
        message = f"`{text}` needs v{spelling.first_arch} or later, but the target is {target}"
        return HvxError(
            message, hint=f"Choose it with --arch v{spelling.first_arch}, or Target({spelling.first_arch})."
        )
    assert spelling.feature is not None
    feature = spelling.feature.replace("_", "-")
    hint = f"Allow it with --{feature}, or Target({spelling.feature}=True)."
    if spelling.feature == "ieee_fp":
        counterpart = _qfloat_counterpart(spelling, target)
        instead = f"the qfloat form `{counterpart.syntax}`" if counterpart else "qfloat instructions"
        hint = f"Phones may lack it and give zeros: use {instead}. {hint}"
    return HvxError(f"`{text}` needs the optional {feature} feature, which the target lacks", hint=hint)
