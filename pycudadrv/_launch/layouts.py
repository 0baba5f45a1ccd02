"""Whether a dtype agrees with a struct's layout."""

from __future__ import annotations

from typing import Any

import numpy as np


def disagreement(declared_element: np.dtype[Any], given: np.dtype[Any]) -> str | None:
    """Return how `given` differs from the struct, or None if it agrees."""
    return None if declared_element == given else "their layouts differ"
