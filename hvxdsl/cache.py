"""Where we keep what can be made again."""

from __future__ import annotations

import os
from pathlib import Path


def cache_folder() -> Path | None:
    """HVXDSL_CACHE, or else the user's cache. None if that variable is empty, or there is no home."""
    chosen = os.environ.get("HVXDSL_CACHE")
    if chosen is not None:
        return Path(chosen).absolute() if chosen else None
    root = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(root, "hvxdsl") if os.path.isabs(root) else None
