"""Records which lines of Python a traced function runs, and so which names it can have read."""

import dis
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import chain
from types import CodeType, FrameType, FunctionType
from typing import Any

import numpy as np

from autotune.python.origin import MUTED, Origin, module_origin
from autotune.python.tracing.journal import Journal, may_change
from autotune.python.tracing.proxies import Proxies
from autotune.python.tracing.watch import Watch
from space.frontend.tracing.proxy import Proxy

# A real number causes these errors too.
_REJECTION = re.compile(
    r"(?!.*(no len|not iterable|not subscriptable|unhashable)).*(NdArray|Scalar)"
)


@contextmanager
def tracing(on_call: Callable[[FrameType, str, Any], Any]) -> Iterator[None]:
    """`sys.settrace` for a while. A debugger or a coverage tool gets its own back."""
    before = sys.gettrace()
    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(before)


class Recording:
    def __init__(self, function: FunctionType, journal: Journal, proxies: Proxies) -> None:
        self._globals, self._journal, self._proxies = function.__globals__, journal, proxies
        self.watch = Watch()
        self.rejected: str | None = None  # an error that a real value would not have caused
        # For each code and the id of the globals that it ran with, those and the lines that ran.
        self.runs: dict[tuple[CodeType, int], tuple[dict[str, Any], set[int | None]]] = {}
        self.asks_type: str | None = None  # a call that can tell a traced value from a real one
        self.has_looped = False
        self.traps_floats, self._errors = False, dict(np.geterr())  # in an errstate of its own
        self._muted: FrameType | None = None
        self._trusted: dict[int, dict[str, Any]] = {}  # such modules' globals, by their ids
        writers = [getattr(stream, "write", None) for stream in (sys.stdout, sys.stderr)]
        self._printing = [getattr(write, "__code__", None) for write in writers]

    def on_call(self, frame: FrameType, event: str, _: Any) -> Any:
        if id(names := frame.f_globals) in self._trusted:  # nearly all calls are the tracer's own
            return None
        module, code = str(names.get("__name__")), frame.f_code
        whose = module_origin(module, str(names.get("__file__") or ""))
        if whose is Origin.TRUSTED:
            self._trusted[id(names)] = names
        if whose is Origin.TRUSTED or self._muted:
            return None
        is_compiler = module.startswith("numba.core.")  # of a helper's first call
        if module.partition(".")[0] in MUTED or is_compiler or code in self._printing:
            self._muted = frame
            return self._unmute
        is_own = whose is Origin.USER or module == self._globals.get("__name__")
        if not (is_own or (frame.f_back and frame.f_back.f_trace)):
            return None  # a library that works for trusted code
        # A generator resumes, and a lambda runs, in the middle of a line.
        _, lines = self.runs.setdefault((code, id(names)), (names, {None}))
        real = self._proxies.namespaces.get(id(names), (names, names))[1] if is_own else None

        changing, previous = _changing_lines(code), None

        def enter(line: int | None) -> None:
            nonlocal previous
            if previous in changing:
                self.watch.look()
            if line not in lines:
                lines.add(line)
                self._journal.before([each for n, each in _numbered(code) if n == line], real)
            # A line with two changes may undo the first, so it is watched at each instruction.
            frame.f_trace_opcodes = changing[line] > 1 and self.watch.is_active
            if (previous := line) in changing:
                clones = (proxy for _, proxy in self._proxies.made.values())
                self.watch.meet(chain(self._journal.objects, clones))

        enter(frame.f_lineno)
        # Only a copy of a function has the `type` that sees through proxies.
        typed = _typed(code) if is_own and "type" not in names else {}
        loops = _loop_lines(code) if is_own else set()

        def on_line(frame: FrameType, event: str, detail: Any) -> Any:
            if event == "exception" and detail[0] is TypeError and _REJECTION.match(str(detail[1])):
                self.rejected = str(detail[1])
            self.has_looped |= event == "line" and frame.f_lineno in loops
            self.traps_floats |= any(
                how == "raise" != self._errors[kind] for kind, how in np.geterr().items()
            )
            enter(frame.f_lineno)
            for name in typed.get(frame.f_lineno, ()):
                if issubclass(type(frame.f_locals.get(name)), Proxy):
                    self.asks_type = f"type({name}) in {code.co_qualname}"
            return on_line

        return on_line

    def _unmute(self, frame: FrameType, event: str, _: Any) -> Any:
        if event == "return":
            self._muted = None
        return self._unmute

    def lines(self) -> set[tuple[CodeType, int | None]]:
        return {(code, n) for (code, _), (_, lines) in self.runs.items() for n in lines}

    def instructions(self) -> Iterator[tuple[CodeType, dict[str, Any], list[dis.Instruction]]]:
        """Each code that ran, with its globals and the instructions of the lines that ran."""
        for (code, _), (names, lines) in self.runs.items():
            yield code, names, [each for line, each in _numbered(code) if line in lines]


@lru_cache(512)
def _numbered(code: CodeType) -> list[tuple[int | None, dis.Instruction]]:
    lines = {at: line for start, end, line in code.co_lines() for at in range(start, end, 2)}
    every: Iterator[dis.Instruction] = dis.get_instructions(code)
    every = (x._replace(argval=code.co_consts[x.arg or 0]) if _has_keys(x) else x for x in every)
    return [(lines.get(each.offset), each) for each in every if each.opname != "EXTENDED_ARG"]


def _has_keys(instruction: dis.Instruction) -> bool:
    """`dis` leaves a call's keywords out."""
    return instruction.opname == "KW_NAMES"


@lru_cache(512)
def _changing_lines(code: CodeType) -> Counter[int | None]:
    return Counter([line for line, each in _numbered(code) if line and may_change(each)])


@lru_cache(512)
def _loop_lines(code: CodeType) -> set[int | None]:
    return {line for line, each in _numbered(code) if "BACKWARD" in each.opname}


@lru_cache(512)
def _typed(code: CodeType) -> dict[int | None, list[str]]:
    """For each line, the variables in its calls of `type`, but for tests for a container."""
    found: dict[int | None, list[str]] = {}
    every = [(line, each) for line, each in _numbered(code) if each.opname != "PRECALL"]
    for n, (line, first) in enumerate(every[:-3]):
        variable, call, after = (each for _, each in every[n + 1 : n + 4])
        is_call = (first.opname, first.argval, call.opname) == ("LOAD_GLOBAL", "type", "CALL")
        if is_call and after.argval not in ("list", "tuple", "dict", "str"):
            found.setdefault(line, []).append(variable.argval)
    return found
