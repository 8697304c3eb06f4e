"""A log and a code cache that last for one script, so that the user's own play no part."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """BLAS takes no call either, since what is measured or checked is generated code."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(
            AUTOTUNE_DB=f"{folder}/log.db", AUTOTUNE_CACHE=folder, AUTOTUNE_LIBRARY="0"
        )
        yield Path(folder)
