"""What the options of several scripts share."""

import argparse
from pathlib import Path

import platformdirs

CACHE = platformdirs.user_cache_path("autotune-benchmarks")


def absolute(path: str) -> Path:
    return Path(path).expanduser().resolve()  # the contenders start in another folder


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)
