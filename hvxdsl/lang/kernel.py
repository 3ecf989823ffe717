"""The `kernel` decorator, the object that it makes of a function, and libraries of several."""

from __future__ import annotations

import copy
import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, SupportsIndex, TypeVar, overload

from hvxdsl.elf.signature import Variant, check_name
from hvxdsl.errors import HvxError, user_location
from hvxdsl.isa import Target
from hvxdsl.lang.parameters import Parameters
from hvxdsl.skel import Library, Options
from hvxdsl.skel.library import MOST_METHODS

MAX_CAPACITIES = 32

Hook = TypeVar("Hook", bound=Callable[..., Any])
Threshold = float | Callable[..., float | None] | None


@dataclass(frozen=True)
class Reference:
    function: Callable[..., Any]
    snr_db: Threshold
    atol: Threshold


class Kernel:
    """A kernel function with its parameters, and optionally its reference and sample inputs."""

    def __init__(
        self,
        function: Callable[..., object],
        *,
        choices: Mapping[str, Sequence[object]] | None = None,
        ieee_fp: bool = False,
        hmx: bool = False,
        convention: str = "standard",
    ) -> None:
        if not callable(function) or not hasattr(function, "__name__"):
            raise HvxError("@hx.kernel must decorate a function", location=user_location())
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.name: str = function.__name__
        check_name("kernel", self.name)
        self.parameters = Parameters(function)
        self.choices = {name: tuple(values) for name, values in (choices or {}).items()}
        if unknown := [name for name in self.choices if name not in self.parameters.names]:
            raise HvxError(
                f"the choice {unknown[0]} is not a parameter of {self.name}", location=user_location()
            )
        self.needs_ieee_fp, self.needs_hmx = ieee_fp, hmx
        self.convention = convention
        self.declared_reference: Reference | None = None
        self.declared_sample: Callable[..., Mapping[str, Any]] | None = None
        self.declared_findings: Callable[..., Mapping[str, str]] | None = None

    def build(self, /, **parameters: Any) -> Library:
        """Compile the kernel. Several values of `frames` give one library with several capacities."""
        return _build(self.name, [self], parameters, is_lone_kernel=True)

    def renamed(self, name: str) -> Kernel:
        """The same kernel with other symbols, so that one application can hold several builds of it."""
        check_name("kernel", name)
        other = copy.copy(self)
        other.name = name
        return other

    def declarations(self, /, **parameters: Any) -> Variant:
        """The tensors of the largest capacity, without compiling."""
        from hvxdsl.lang.trace import record

        options = _options([self], parameters)
        return record(
            self.name, self.function, each_capacity(self.parameters.bind(parameters))[-1], options
        ).variant

    @overload
    def reference(self, function: Hook, /) -> Hook: ...
    @overload
    def reference(self, /, *, snr_db: Threshold = None, atol: Threshold = None) -> Callable[[Hook], Hook]: ...
    def reference(self, function: Any = None, /, *, snr_db: Threshold = None, atol: Threshold = None) -> Any:
        """Declare the NumPy function that `hvx verify` compares with.

        It gets the inputs and parameters that it names, and returns the output or a dict of them.
        A float output passes if it meets either threshold; an integer output must be exact.
        """

        def declare(function: Hook) -> Hook:
            self.declared_reference = Reference(function, snr_db, atol)
            return function

        return declare if function is None else declare(function)

    def sample(self, function: Hook, /) -> Hook:
        """Declare a function that makes some of the inputs, from `rng` and the parameters that it names."""
        self.declared_sample = function
        return function

    def findings(self, function: Hook, /) -> Hook:
        """Declare a function that turns `inputs`, `outputs` and `simulated` into lines for the receipt."""
        self.declared_findings = function
        return function

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        raise HvxError(
            f"{self.name} is a kernel, which runs on the DSP and cannot be called",
            location=user_location(),
            hint=f"Run it with hx.load({self.name}.build()), or share code through an @hx.function.",
        )

    def __repr__(self) -> str:
        return f"<Kernel {self.name}>"

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """A kernel takes its function's place, so it is pickled by that name and what has changed since."""
        module, name = self.function.__module__, self.function.__name__
        original = getattr(sys.modules.get(module), name, None)
        if not (isinstance(original, Kernel) and original.function is self.function):
            return super().__reduce_ex__(protocol)
        changes = {key: value for key, value in vars(self).items() if value is not vars(original).get(key)}
        return _twin, (module, name), changes


def _twin(module: str, name: str) -> Kernel:
    twin = object.__new__(Kernel)
    vars(twin).update(vars(getattr(importlib.import_module(module), name)))
    return twin


def library(name: str, kernels: Iterable[Kernel], /, **parameters: Any) -> Library:
    """Build one library in which each kernel is a method. A parameter goes to each kernel that has it."""
    check_name("library", name)
    methods = list(kernels) if isinstance(kernels, Iterable) else []
    if not 1 <= len(methods) <= MOST_METHODS or not all(isinstance(each, Kernel) for each in methods):
        raise HvxError(
            f"a library is a list of 1 to {MOST_METHODS} functions marked @hx.kernel",
            location=user_location(),
        )
    names = [each.name for each in methods]
    if twice := [each for each in names if names.count(each) > 1]:
        raise HvxError(
            f"{name} has two methods named {twice[0]}", location=user_location(), hint="Use kernel.renamed."
        )
    if foreign := [each for each in methods if each.convention != "standard"]:
        raise HvxError(f"{foreign[0].name} has a calling convention of its own, so it must be built alone")
    return _build(name, methods, parameters, is_lone_kernel=False)


def takers(kernels: Sequence[Kernel], parameter: str) -> Sequence[Kernel]:
    """The kernels that have a parameter; or if none has, one that will say so."""
    return [each for each in kernels if parameter in each.parameters.names] or kernels[:1]


def _build(
    name: str, kernels: Sequence[Kernel], parameters: dict[str, Any], *, is_lone_kernel: bool
) -> Library:
    from hvxdsl.lang.trace import link, record

    options = _options(kernels, parameters)
    values = {
        each: each.parameters.bind(
            {key: value for key, value in parameters.items() if each in takers(kernels, key)}
        )
        for each in kernels
    }
    methods = {
        each.name: [record(each.name, each.function, one, options) for one in each_capacity(values[each])]
        for each in kernels
    }
    merged = {key: value for each in reversed(kernels) for key, value in values[each].items()}
    return link(name, methods, options, merged, is_lone_kernel=is_lone_kernel)


def _options(kernels: Sequence[Kernel], parameters: dict[str, Any]) -> Options:
    """Takes the reserved names out of `parameters`."""
    target = parameters.pop("target", None) or Target()
    if not isinstance(target, Target):
        target = Target.parse(str(target))
    if any(each.needs_ieee_fp for each in kernels):
        target = replace(target, ieee_fp=True)
    if any(each.needs_hmx for each in kernels):
        target = replace(target, hmx=True)
    reserved = {name: parameters.pop(name) for name in ("threads", "power", "opt") if name in parameters}
    return Options(target, convention=kernels[0].convention, **reserved)


def each_capacity(values: Mapping[str, Any]) -> list[dict[str, Any]]:
    """One set of parameter values for each capacity, smallest first."""
    frames = values.get("frames")
    if not isinstance(frames, tuple):
        return [dict(values)]
    if not 1 <= len(set(frames)) <= MAX_CAPACITIES:
        raise HvxError(f"frames has {len(set(frames))} capacities, but must have 1..{MAX_CAPACITIES}")
    return [{**values, "frames": capacity} for capacity in sorted(set(frames))]


def call_by_name(function: Callable[..., Any], available: Mapping[str, Any]) -> Any:
    """Call a user's function with those of `available` that it names."""
    wanted = inspect.signature(function).parameters.values()
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in wanted):
        return function(**available)
    for parameter in wanted:
        if parameter.name not in available and parameter.default is parameter.empty:
            raise HvxError(
                f"{function.__name__} asks for {parameter.name}, but can have only {', '.join(available)}"
            )
    return function(**{p.name: available[p.name] for p in wanted if p.name in available})


@overload
def kernel(function: Callable[..., object], /) -> Kernel: ...
@overload
def kernel(
    *,
    choices: Mapping[str, Sequence[object]] | None = None,
    ieee_fp: bool = False,
    hmx: bool = False,
    convention: str = "standard",
) -> Callable[[Callable[..., object]], Kernel]: ...
def kernel(
    function: Callable[..., object] | None = None,
    /,
    *,
    choices: Mapping[str, Sequence[object]] | None = None,
    ieee_fp: bool = False,
    hmx: bool = False,
    convention: str = "standard",
) -> Kernel | Callable[[Callable[..., object]], Kernel]:
    """Make a kernel of a function that takes a Builder, then its parameters.

    `choices` are the values that `hvx tune` may try. `ieee_fp` says that the kernel cannot be built
    without the IEEE-result instructions, and `hmx` without the matrix unit. `convention` is
    "standard" or "kokoro".
    """
    make = functools.partial(Kernel, choices=choices, ieee_fp=ieee_fp, hmx=hmx, convention=convention)
    return make if function is None else make(function)
