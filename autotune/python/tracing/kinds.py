"""The kinds of object whose whole state guards can see, and the functions known to be pure."""

import json
import random
import re
import sys
import types
from _thread import LockType, RLock, _local
from collections import deque
from datetime import date, time, timedelta, timezone
from decimal import Decimal
from functools import cache, partial
from importlib import import_module
from operator import attrgetter, itemgetter, methodcaller
from types import CodeType

import numpy as np

from space.ir.types import NumpyNumber

CACHE = type(cache(len))
IMMUTABLE = (
    *(int, float, complex, str, bytes, range, date, time, timedelta, timezone, Decimal, re.Pattern),
    *(NumpyNumber, np.bool, np.datetime64, np.dtype, np.ufunc, np.finfo, np.iinfo, CodeType),
    *(types.MethodDescriptorType, types.WrapperDescriptorType, types.GetSetDescriptorType),
    *(types.MemberDescriptorType, types.GenericAlias, types.UnionType, LockType, RLock),
)
# They never change, and hold nothing but other objects, which the garbage collector can list.
WRAPPERS = (
    *(partial, property, staticmethod, classmethod, slice, itemgetter, attrgetter, methodcaller),
    *(types.MethodType, types.MethodWrapperType, types.MappingProxyType, CACHE),
    *map(type, ({}.keys(), {}.values(), {}.items(), vars(json.JSONDecoder())["scan_once"])),
)
OPAQUE = (*IMMUTABLE, *WRAPPERS, np.memmap)  # their attributes say nothing more
KNOWN = (*IMMUTABLE, dict, list, set, tuple, deque, type, _local, BaseException)
PLAIN_BASES = {"builtins", "types", "abc", "typing", "enum", "_thread"}
NATIVE_PARTS = {"_lru_list_elem", "_abc_data", "_tuplegetter"}  # of objects that are seen whole
PURE_MODULES = {
    *("builtins", "math", "cmath", "operator", "_operator", "itertools", "functools", "_functools"),
    *("collections", "_collections", "_abc", "_bisect", "_heapq", "_struct", "_json", "_sre", "re"),
    *("_statistics", "_weakref", "weakref", "_warnings", "types", "_typing", "typing"),
}
_IMPURE = (open, input, eval, exec, globals, breakpoint, __import__, import_module, np.geterr)
_READERS = (np.load, np.loadtxt, np.genfromtxt, np.fromfile, np.fromregex, np.memmap)
IMPURE_IDS = set(map(id, _IMPURE + _READERS))
# Code that uses one of these can read any attribute.
REFLECTION_IDS = set(map(id, (getattr, hasattr, vars, dir, attrgetter, methodcaller)))


def generator_types() -> tuple[type, ...]:
    module = sys.modules.get("numpy.random")  # which NumPy imports on its first use
    ours = (module.Generator, module.RandomState, module.BitGenerator) if module else ()
    return (random.Random, *ours)
