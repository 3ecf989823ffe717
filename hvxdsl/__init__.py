"""A typed assembler, kernel language and simulator for Hexagon HVX.

Names load on first use, so that importing the package, or `hvx --help`, costs almost nothing.
"""

from typing import TYPE_CHECKING

from hvxdsl.errors import HvxError as HvxError

if TYPE_CHECKING:
    from hvxdsl.fastrpc import load as load
    from hvxdsl.graph import compile as compile
    from hvxdsl.graph import operator as operator
    from hvxdsl.lang import *  # noqa: F403
    from hvxdsl.lang import math as math
    from hvxdsl.lang.kernel import Kernel as Kernel
    from hvxdsl.lang.kernel import kernel as kernel
    from hvxdsl.lang.kernel import library as library
    from hvxdsl.skel import Library as Library
    from hvxdsl.verification import verify as verify

    __version__: str
else:
    from importlib import import_module as _import

    # Every other public name is the language's.
    _HOMES = {
        "compile": "graph",
        "operator": "graph",
        "Kernel": "lang.kernel",
        "kernel": "lang.kernel",
        "library": "lang.kernel",
        "Library": "skel",
        "load": "fastrpc",
        "verify": "verification",
    }

    def __getattr__(name):
        if name in _HOMES:
            value = getattr(_import(f"hvxdsl.{_HOMES[name]}"), name)
        elif name == "math":
            value = _import("hvxdsl.lang.math")
        elif name == "__version__":
            value = _import("importlib.metadata").version("hvxdsl")
        elif name == "__all__":
            value = sorted({"HvxError", "math", *_HOMES, *_import("hvxdsl.lang").__all__})
        elif name.startswith("_") or not name.isidentifier():
            raise AttributeError(f"module 'hvxdsl' has no attribute {name!r}")
        elif _import("importlib.util").find_spec(f"hvxdsl.{name}"):
            # `from hvxdsl import sim` asks here first, and must not load the language.
            value = _import(f"hvxdsl.{name}")
        elif name in _import("hvxdsl.lang").__all__:
            value = getattr(_import("hvxdsl.lang"), name)
        else:
            raise AttributeError(
                f"module 'hvxdsl' has no attribute {name!r}", name=name, obj=_import(__name__)
            )
        globals()[name] = value
        return value

    def __dir__():
        return [*__getattr__("__all__"), "__version__"]
