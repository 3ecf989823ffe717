import signal
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

# A shell starts background jobs with Ctrl-C ignored, and the tests of Ctrl-C would then never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def patched_compiler_has_no_cache(request):
    """The cache would hide a fault that a test plants in the compiler, or else keep its wrong code."""
    if "monkeypatch" in request.fixturenames:
        nothing = SimpleNamespace(fetch=lambda key: None, store=lambda key, content: None)
        request.getfixturevalue("monkeypatch").setattr("hvxdsl.compiler.build.STORE", nothing)
