"""Functions of one line that capture what a test sets up."""

import textwrap

from tests.python.undecorated import from_cell

HEADER = """\
import builtins, collections, configparser, contextvars, dataclasses, datetime, enum, fractions
import functools, itertools, logging, operator, os, random, threading, time, types, typing, weakref
import autotune
from types import SimpleNamespace as Bag
class Box: pass
"""


def program(setup, body, parameters="x"):
    """The function `f`, with its own globals."""
    text = f"{HEADER}{textwrap.dedent(setup)}\ndef f({parameters}):\n    return {body}\n"
    return from_cell(text)
