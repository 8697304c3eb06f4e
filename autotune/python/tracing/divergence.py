"""Ways in which a trace may have taken another path than the plain function would.

No proxy can prevent these, so the lines that ran are searched for them afterwards.
"""

from itertools import pairwise

import numpy as np

from autotune.python.origin import Origin, origin
from autotune.python.tracing.proxies import Proxies
from autotune.python.tracing.recording import Recording
from space.frontend.tracing.array import NdArray
from space.frontend.tracing.trace import Trace

_PROTOCOLS = {name for name in dir(np.ndarray) if name.startswith("__")} - {*dir(NdArray)}
_NUMPYS_TRUTHS = {"True_", "False_"}
_OUTPUT = {"print", "write", "debug", "info", "warn", "warning", "error"}


def divergence(traced: Trace, recording: Recording, proxies: Proxies) -> str | None:
    if recording.asks_type:
        return f"{recording.asks_type} would see a traced value. Use isinstance."
    if recording.rejected:
        return f"It catches an error that only a traced value causes ({recording.rejected})."
    if recording.traps_floats:
        return "It has NumPy raise floating-point errors, which a kernel does not. Test the values."
    words, handled, compared = set[str](), set[str](), set[str]()
    assigned, copied = set[tuple[int, str]](), set[tuple[int, str]]()  # globals, by their module
    for code, names, instructions in recording.instructions():
        _, real = proxies.namespaces.get(id(names), (names, names))
        if origin(real) is Origin.STANDARD:
            continue
        handled.update(code.co_names if code.co_exceptiontable else ())
        for before, each in pairwise(instructions):
            words |= {each.argval} if type(each.argval) is str else set()
            compared |= {before.argrepr} if each.opname == "IS_OP" else set()
            if each.opname == "STORE_GLOBAL":
                assigned.add((id(real), each.argval))
            elif each.opname == "LOAD_GLOBAL" and real is not names:
                copied.add((id(real), each.argval))
    for _, name in assigned & copied:
        return f"It assigns the global {name} in one function and reads it in another. Pass it."
    for name in words & _PROTOCOLS:
        return f"It looks for {name}, which a traced array lacks. Use isinstance."
    if (compared & {"True", "False"} and "truth" in traced.exposed) or compared & _NUMPYS_TRUTHS:
        return "`is True` and `is False` cannot test a traced value. Write `if test:`."
    if "text" in traced.exposed and words.isdisjoint(_OUTPUT):
        return "It uses the text of an array, whose numbers are not known while it is traced."
    if "FloatingPointError" in handled or ("IndexError" in handled and "index" in traced.exposed):
        return "It catches an error that depends on an array's values. Test them instead."
    return None
