import os

import pytest

from hvxdsl.fastrpc.shim import Shim
from tests.oracles import tool


@pytest.fixture(scope="module")
def shim_environment():
    """The environment of a program that reaches the simulator through the C shim."""
    tool("cc")
    with Shim() as shim:
        yield shim.environment({name: value for name, value in os.environ.items() if "DSP_" not in name})
