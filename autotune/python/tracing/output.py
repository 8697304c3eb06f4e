"""Holds back what a trace prints, since the trace may be repeated or come to nothing."""

import sys
from threading import get_ident
from typing import Any


class HeldOutput:
    """Stands for `sys.stdout`. What other threads write goes through."""

    def __init__(self) -> None:
        self._stream, self._thread, self.text = sys.stdout, get_ident(), ""

    def write(self, text: str) -> int:
        if get_ident() != self._thread:
            return self._stream.write(text)
        self.text += text
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
