"""The compiler for ONNX models. It needs the extra `hvxdsl[onnx]`."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING

from hvxdsl.errors import HvxError
from hvxdsl.graph.custom import Operator, operator
from hvxdsl.graph.settings import DEFAULT_VTCM_MIB, Settings

if TYPE_CHECKING:
    from hvxdsl.graph.loading import Source
    from hvxdsl.isa import Target
    from hvxdsl.skel import Library

__all__ = ["Operator", "compile", "operator"]

# Whoever sets this is told how many steps have been recorded, and of how many.
recording: ContextVar[Callable[[int, int], object]] = ContextVar(
    "recording", default=lambda done, total: None
)


def require_extra(module: str = "onnx") -> None:
    if importlib.util.find_spec(module) is None:
        raise HvxError(f"this needs {module}, which is not installed", hint="Run: pip install 'hvxdsl[onnx]'")


def compile(
    model: Source,
    /,
    *,
    dim: Mapping[str, int] | None = None,
    max: Mapping[str, int] | None = None,
    threads: int = 4,
    vtcm: float = DEFAULT_VTCM_MIB,
    precision: str | None = None,
    name: str | None = None,
    operators: Sequence[Operator] = (),
    target: Target | str | None = None,
    power: str | None = None,
    opt: int = 2,
    hmx: bool = False,
    keep_f32: Sequence[str] = (),
) -> Library:
    """Build an ONNX model, from a path or a ModelProto. `dim` fixes named sizes, and `max` bounds them."""
    require_extra()
    from hvxdsl.graph import driver

    options = driver.options_for(threads, target, power, opt)
    kept = (keep_f32,) if isinstance(keep_f32, str) else tuple(keep_f32)
    settings = Settings.of(precision, vtcm=vtcm, hmx=hmx or options.target.hmx, keep_f32=kept)
    return driver.plan(model, dim, max, operators, settings).build(name, options)
