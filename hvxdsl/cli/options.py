"""What several commands share: finding KERNEL, and the options that say how to build and run it."""

from __future__ import annotations

import contextlib
import difflib
import functools
import os
import signal
import sys
import sysconfig
import threading
import traceback
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hvxdsl.errors import HvxError, Location
from hvxdsl.files import read_file
from hvxdsl.isa import Target

if TYPE_CHECKING:
    from hvxdsl.elf.signature import Method
    from hvxdsl.fastrpc.marshal import Array
    from hvxdsl.lang.kernel import Kernel
    from hvxdsl.skel import Library

Command = Callable[..., Any]

# The files that KERNEL arguments have named.
_user_files: set[str] = set()


def checked(convert: Callable[[str], Any]) -> Callable[[click.Context, click.Parameter, str | None], Any]:
    """An option's callback, for which an HvxError is wrong usage."""

    def callback(context: click.Context, parameter: click.Parameter, value: str | None) -> Any:
        try:
            return None if value is None else convert(value)
        except HvxError as error:
            raise click.BadParameter(error.message) from None

    return callback


def _settings(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    for value in values:
        if "=" not in value or value.startswith("="):
            raise click.BadParameter(f"{value!r} must be NAME=VALUE")
    return {name.strip(): text for name, _, text in (value.partition("=") for value in values)}


def _device(name: str) -> str:
    from hvxdsl.fastrpc.session import parse_device

    if parse_device(name)[0] == "adb" and threading.current_thread() is threading.main_thread():
        # Being terminated then cleans the device up, as Ctrl-C does.
        previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
        click.get_current_context().call_on_close(lambda: signal.signal(signal.SIGTERM, previous))
    return name


arch_option = click.option(
    "--arch",
    default="v73",
    metavar="VERSION",
    callback=checked(lambda name: Target.parse(name).arch),
    help="v68 to v81. The default is v73.",
)
ieee_option = click.option("--ieee-fp", is_flag=True, help="Allow the optional IEEE-result HVX instructions.")
hmx_option = click.option("--hmx", is_flag=True, help="Allow the matrix unit's instructions.")
device_option = click.option(
    "--device",
    metavar="DEVICE",
    callback=checked(_device),
    help="sim (the default), local, adb or adb:SERIAL.",
)
timeout_option = click.option(
    "--timeout",
    type=click.FloatRange(min=0, min_open=True),
    default=120.0,
    metavar="SECONDS",
    help="The limit on each adb step. The default is 120.",
)


@dataclass(frozen=True)
class BuildOptions:
    settings: dict[str, str]
    target: Target
    opt: int | None

    def parameters(self, *kernels: Kernel) -> dict[str, Any]:
        """The arguments for `kernel.build`, or for `hx.library`."""
        from hvxdsl.lang.kernel import takers

        values = {
            name: takers(kernels, name)[0].parameters.parse(name, text)
            for name, text in self.settings.items()
        }
        named = values.get("target")
        values["target"] = (
            self.target if named is None else Target.parse(named, self.target.ieee_fp, hmx=self.target.hmx)
        )
        return values if self.opt is None else {**values, "opt": self.opt}

    def build(self, kernel: Kernel) -> Library:
        """Build, and print the compiler's notes on standard error."""
        with user_errors():
            return _with_notes(kernel.build(**self.parameters(kernel)))

    def build_library(self, name: str, kernels: Sequence[Kernel]) -> Library:
        from hvxdsl.lang.kernel import library

        with user_errors():
            return _with_notes(library(name, kernels, **self.parameters(*kernels)))


def _with_notes(library: Library) -> Library:
    for note in library.notes:
        click.echo(f"note: {note}", err=True)
    return library


def build_options(command: Command) -> Command:
    """Adds -p, --arch, --ieee-fp, --hmx and -O, and passes them as one argument, `build: BuildOptions`."""

    @click.option(
        "-p",
        "--parameter",
        "settings",
        multiple=True,
        metavar="NAME=VALUE",
        callback=_settings,
        help="Set a parameter.",
    )
    @arch_option
    @ieee_option
    @hmx_option
    @click.option(
        "-O", "opt", type=click.IntRange(0, 2), metavar="LEVEL", help="-O0 gives plain sequential code."
    )
    @functools.wraps(command)
    def gather(
        settings: dict[str, str], arch: int, ieee_fp: bool, hmx: bool, opt: int | None, **others: Any
    ) -> Any:
        return command(build=BuildOptions(settings, Target(arch, ieee_fp, hmx=hmx), opt), **others)

    return gather


def resolve_kernels(names: Sequence[str]) -> list[Kernel]:
    """A file that several of them name is run once."""
    read = functools.cache(kernels_in)
    return [_resolve(name, read) for name in names]


def resolve_kernel(name: str) -> Kernel:
    """A shipped kernel's name, `file.py:function`, or `file.py` if it defines one kernel."""
    return _resolve(name, kernels_in)


def _resolve(name: str, read: Callable[[str], dict[str, Kernel]]) -> Kernel:
    from hvxdsl.kernels import SHIPPED

    path, _, function = (name, "", "") if name.endswith(".py") else name.rpartition(":")
    if not path:
        if name in SHIPPED:
            return SHIPPED[name]
        close = difflib.get_close_matches(name, list(SHIPPED), n=1)
        advice = f"did you mean {close[0]}?" if close else "give a name from `hvx list`, or file.py:function"
        raise HvxError(f"unknown kernel {name!r}; {advice}")
    kernels = read(path)
    if function in kernels or (not function and len(kernels) == 1):
        return kernels[function or next(iter(kernels))]
    advice = f"choose {path}:NAME from {', '.join(kernels)}" if kernels else "mark one with @hx.kernel"
    raise HvxError(f"{path} has no {f'kernel {function!r}' if function else 'single kernel'}; {advice}")


def kernels_in(path: str) -> dict[str, Kernel]:
    """Run a user's file as a module, and find its kernels."""
    from hvxdsl.lang.kernel import Kernel

    return {name: value for name, value in vars(run_file(path)).items() if isinstance(value, Kernel)}


def run_file(path: str) -> types.ModuleType:
    source = read_file(path)
    module = types.ModuleType(f"_hvx_file_{len(_user_files)}")
    module.__file__ = path
    _user_files.add(path)
    sys.modules[module.__name__] = module
    # Last, so that a neighbour named like a standard module cannot replace it.
    sys.path.append(str(Path(path).resolve().parent))
    with user_errors():
        try:
            code = compile(source, path, "exec", dont_inherit=True)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            line = getattr(error, "lineno", None)
            if line and b"\0" not in source and not source.startswith(b"\x7fELF"):
                raise HvxError(
                    f"SyntaxError: {getattr(error, 'msg', error)}", location=Location(path, line)
                ) from None
            raise HvxError(f"{path} is not Python source in UTF-8") from None
        exec(code, vars(module))
    return module


@contextlib.contextmanager
def user_errors() -> Iterator[None]:
    """Turns an exception in a kernel's own Python into an HvxError at its line."""
    try:
        yield
    except (Exception, SystemExit) as error:
        location = _innermost_user_line(error)
        if location is None or os.environ.get("HVXDSL_TRACEBACK"):
            raise
        if isinstance(error, HvxError):
            if error.location is None and location.file in _user_files:
                error.location = location
            raise
        raise HvxError(f"{type(error).__name__}: {error}", location=location) from None


def _innermost_user_line(error: BaseException) -> Location | None:
    libraries = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
    found = None
    for frame, line in traceback.walk_tb(error.__traceback__):
        file, module = frame.f_code.co_filename, str(frame.f_globals.get("__name__"))
        foreign = module.partition(".")[0] == "hvxdsl" or file.startswith((*libraries, "<"))
        if file in _user_files or module.startswith(("hvxdsl.kernels.", "hvxdsl.ops.")) or not foreign:
            found = Location(file, line)
    return found


def read_inputs(path: str, method: Method) -> dict[str, Array]:
    """The inputs in an .npz file. If they suit the kernel, any other arrays in it get a note."""
    from hvxdsl.fastrpc.marshal import marshal
    from hvxdsl.fastrpc.npz import read_npz

    arrays, others = read_npz(path, method.variants[0].input_names)
    if others:
        marshal(method, arrays)
        click.echo(f"note: {method.name} does not use {', '.join(map(repr, others))} in {path}", err=True)
    return arrays
