"""The half floats that this installation has."""

from contextlib import suppress

import numpy as np
import pytest

with suppress(ImportError):
    import ml_dtypes  # noqa: F401

HALVES = [name for name in ("float16", "bfloat16") if name in np.sctypeDict]
each_half = pytest.mark.parametrize("half", HALVES)
needs_bfloat16 = pytest.mark.skipif(len(HALVES) < 2, reason="could not import ml_dtypes")
