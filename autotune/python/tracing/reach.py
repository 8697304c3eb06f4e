"""Guards for a traced function: on all the state that the lines which ran could reach.

The walk starts from the arguments and from the globals that those lines load. It follows every
item of a container, and those attributes that the lines name. It fails closed: an object whose
whole state it cannot see, or a native function that is not known to be pure, is `unseen`.
"""

import builtins
import dis
import gc
import os
import pickle
import random
import sys
import types
import weakref
from _thread import LockType, _local
from array import array
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from decimal import Decimal, getcontext
from functools import partial
from operator import attrgetter, getitem, methodcaller
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from autotune.python.function import DecoratedFunction
from autotune.python.guards import Guards, Hidden, Place
from autotune.python.origin import MUTED, Origin, is_native, origin, package_of
from autotune.python.signature import has_native_state, slots, stored_items
from autotune.python.source import code_objects
from autotune.python.tracing.kinds import (
    IMMUTABLE,
    IMPURE_IDS,
    KNOWN,
    NATIVE_PARTS,
    OPAQUE,
    PLAIN_BASES,
    PURE_MODULES,
    REFLECTION_IDS,
    WRAPPERS,
    generator_types,
)
from autotune.python.tracing.mentions import Mentions, is_curious, names_its_attribute
from autotune.python.tracing.proxies import Proxies
from autotune.python.tracing.recording import Recording
from autotune.runtime.constants import snapshot_of
from space.errors import InputError

MOST_GUARDS = 10_000  # beyond this, checking them costs as much as tracing again
_MISSING = object()


@dataclass(frozen=True)
class Route:
    """How the walk came to an object."""

    name: str
    place: Place | None = None
    is_proxied: bool = False  # the function was given the object's proxy, if it has one
    is_own: bool = True  # it passes through no library's private state

    def to(self, name: str, place: Place | None = None, is_proxied: bool = False) -> "Route":
        return Route(name[-80:], place, is_proxied, self.is_own)


class Reach:
    def __init__(
        self,
        function: FunctionType,
        arguments: Mapping[str, Any],
        hidden: Hidden,
        recording: Recording,
        proxies: Proxies,
    ) -> None:
        self._hidden, self._proxies = hidden, proxies
        self._ran = list(recording.instructions())
        self._unproxied = {c for c, names, _ in self._ran if id(names) not in proxies.namespaces}
        mentions = Mentions(self._ran)
        self._variables, self._names = mentions.variables, mentions.attributes
        self._reads_any, self.compared = mentions.is_reflective, mentions.compared
        self.is_repeatable = True  # another run uses up no iterator, and reads no other time
        self._compares_records = False  # so all of their attributes count
        self._array_names: set[object] = set()
        while True:
            before = self._reads_any, self._compares_records
            self._walk(function, arguments)
            records = [x for x in self.seen.values() if SimpleNamespace in _classes(x)]
            self._compares_records = mentions.tests_equality and len(records) > 1
            if before == (self._reads_any, self._compares_records):
                break

    @property
    def compares_arrays(self) -> bool:
        return not self.compared.isdisjoint({None, *self._array_names})

    def _walk(self, function: FunctionType, arguments: Mapping[str, Any]) -> None:
        """Breadth first, so that a deep graph needs no stack and a name is the shortest."""
        self.guards = Guards(self._hidden)
        self.copied: list[tuple[str, Any]] = []  # arrays whose elements are constants of the kernel
        self.generators: list[tuple[str, Callable[[], object], object]] = []  # with their states
        self.private: set[str] = set()  # the names of what libraries keep for themselves
        self.seen: dict[tuple[int, bool], object] = {}  # by its id, and whether it was proxied
        self._closed: set[CodeType] = set()
        self._queue = deque([(function, Route(function.__name__))])
        self._root = function
        for name, value in arguments.items():
            if not isinstance(value, np.ndarray):
                self._follow(value, Route(name, None, self._proxies.clones(value)))
        for code, names, instructions in self._ran:
            _, real = self._proxies.namespaces.get(id(names), (names, names))
            self._globals(real, names, instructions)
            self._closed.update(list(code_objects(code))[1:])  # their closures were made in the run
        if module := sys.modules.get("numpy.random"):  # SciPy draws from it unseen
            self._follow(module.rand.__self__, Route("np.random"))
        while self._queue and len(self.guards) < MOST_GUARDS:
            value, route = self._queue.popleft()
            if not route.is_own:
                self.private.add(route.name)
            self._visit(value, route)
        if self._queue:
            self._unseen(f"over {MOST_GUARDS:,} objects, such as {route.name}", is_repeatable=True)
        for code in self._variables.keys() - self._closed:
            if code.co_freevars not in ((), ("__class__",)):
                self._unseen(f"the closure of {code.co_qualname}", is_repeatable=True)

    def _globals(self, real: Any, used: Any, instructions: list[dis.Instruction]) -> None:
        is_own = origin(real) is Origin.USER or real is self._root.__globals__
        for n, each in enumerate(instructions):
            name, route = each.argval, Route("", is_own=is_own)
            if each.opname == "IMPORT_NAME":
                relative = f"{real.get('__package__')}.{name}".rstrip(".")
                for module in {name, name.partition(".")[0], relative} & sys.modules.keys():
                    self._binding(Place(module, getitem, sys.modules, module), route)
            elif each.opname.endswith("_GLOBAL"):
                if name not in real:
                    self.guards.require(name, "{} not in {}", name, real)
                owner = real if name in real else vars(builtins)
                if name in ("getattr", "hasattr") and names_its_attribute(instructions[n + 1 :]):
                    continue
                if name in owner and (id(owner[name]) not in REFLECTION_IDS or is_curious(real)):
                    is_proxied = used.get(name, owner[name]) is not owner[name]
                    self._binding(Place(name, getitem, owner, name), route, is_proxied)

    def _binding(self, place: Place, route: Route, is_proxied: bool = False) -> None:
        """`is_proxied` says that the function read the place in a copy of its owner."""
        try:
            value = place.read()
        except (AttributeError, ValueError):  # an empty slot or cell
            self.guards.require(place, "not {}({}, {})", _is_set, place.owner, place.key)
            return
        if issubclass(type(value), np.ndarray | property):
            self._array_names.add(place.key)
        if is_proxied and place in self._hidden:
            self.guards.places.add(place)
            return
        (self.guards.attribute if place.get is _entry else self.guards.binding)(place, value)
        if not route.is_own:
            self.private.add(place.name)
        self._follow(value, route.to(place.name, place, is_proxied))

    def _follow(self, value: Any, route: Route) -> None:
        if value is None or type(value) in (bool, int, float, str):
            return
        key = id(value), route.is_proxied and id(value) in self._proxies.made
        if key not in self.seen:
            self.seen[key] = value
            self._queue.append((value, route.to(route.name, route.place, key[1])))

    def _visit(self, value: Any, route: Route) -> None:
        kind, name = type(value), route.name
        if origin(kind) is Origin.TRUSTED and value.__class__ is not kind:  # a proxy
            raise InputError(
                "It stores a value in a variable or an object outside itself, where a traced "
                "value has no numbers. Return it, and store it outside."
            )
        self._reads_any |= id(value) in REFLECTION_IDS or kind in (attrgetter, methodcaller)
        if Decimal in _classes(value):
            self.guards.require("the decimal context", "{}() == {}", _decimals, _decimals())
        if id(value) in IMPURE_IDS:
            self._unseen(name)
        elif issubclass(kind, type):
            self._class(value, route)
        elif issubclass(kind, ModuleType):
            self._module(value, route)
        elif kind is FunctionType:
            self._function(value, route)
        elif issubclass(kind, BuiltinFunctionType | types.ClassMethodDescriptorType):
            self._builtin(value, route)
        elif issubclass(kind, DecoratedFunction):
            if value.function.__code__ not in self._variables:
                self._unseen(f"the kernel {name}", is_repeatable=True)
            self._follow(value.function, route)
            self._namespace(value, route)
        elif hasattr(kind, "nopython_signatures"):
            pass  # Numba makes constants of all that it captures
        elif route.is_proxied and issubclass(kind, np.ndarray):
            pass  # it is an input
        elif package_of(kind) not in MUTED and kind.__name__ not in NATIVE_PARTS:
            self._instance(value, route)

    def _instance(self, value: Any, route: Route) -> None:
        kind: Any = type(value)
        name = route.name
        if issubclass(kind, generator_types()) and kind is not random.SystemRandom:
            read = partial(pickle.dumps, value)
            if route.place and self._names & {"bit_generator", "get_state", "getstate", "deepcopy"}:
                self.guards.require(name, "{}() == {}", read, read())
            return self.generators.append((name, read, read()))
        if not self._contents(value, route) and has_native_state(kind):
            is_function = callable(value) and package_of(value) in ("numpy", "scipy")
            return None if is_function else self._unseen(f"{name}, a {kind.__name__}")
        if origin(kind) in (Origin.TRUSTED, Origin.STANDARD) and issubclass(kind, OPAQUE):
            return None
        # A library's code can be run by NumPy's, which is not recorded, so all attributes count.
        libraries = {package_of(base) for base in kind.__mro__ if origin(base) is not Origin.USER}
        is_foreign = bool(libraries - PLAIN_BASES)
        if is_foreign and origin(kind) in (Origin.TRUSTED, Origin.INSTALLED):
            route = Route(name, route.place, route.is_proxied, is_own=False)
        if origin(kind) in (Origin.USER, Origin.INSTALLED):
            self.guards.require(name, "type({}) is {}", value, kind)
        if not is_native(kind):
            self._follow(kind, route.to(name))
        for slot in slots(kind):
            if is_foreign or self._reads_any or slot in self._names or slot == "default_factory":
                place = Place(f"{name}.{slot}", getattr, value, slot)
                self._binding(place, route, _is_set(value, slot) and self._is_cloned(place, route))
        if kind.__dictoffset__ or issubclass(kind, _local):
            is_compared = self._compares_records and issubclass(kind, SimpleNamespace)
            self._namespace(value, route, whole=is_foreign or is_compared or self._reads_any)
        return None

    def _contents(self, value: Any, route: Route) -> bool:
        """Guard what it holds besides attributes. False if it is of no kind that is known."""
        kind: Any = type(value)
        name, require = route.name, self.guards.require
        if kind is dict and all(type(key) is str for key in value) and len(value) <= 32:
            require(name, "[*{}] == {}", value, list(value))
            for key in value:  # one by one, so that a number that varies can become an argument
                place = Place(f"{name}[{key!r}]", getitem, value, key, route.place)
                self._binding(place, route, self._is_cloned(place, route))
        elif issubclass(kind, dict | list | set | deque):
            items = stored_items(value)
            read = "{2}" if kind is list else "{0}({2})"
            require(name, f"same_items({read}, {{1}})", stored_items, items, value)
            self._follow_items(value, items, route)
        elif issubclass(kind, tuple | frozenset):
            self._follow_items(value, stored_items(value), route)
        elif issubclass(kind, WRAPPERS):
            held = gc.get_referents(value)
            self._follow_all([each for each in held if each is not kind], route.to(name))
        elif kind is ContextVar:
            self._binding(Place(name, ContextVar.get, value, _MISSING), route)
        elif issubclass(kind, weakref.ref):
            self._binding(Place(name, _referent, value, None), route)
        elif issubclass(kind, (*IMMUTABLE, _local)):
            return kind is not LockType or self._names.isdisjoint({"locked", "acquire"})
        elif issubclass(kind, np.void | array | bytearray | memoryview) or (
            hasattr(kind, "__array__") and has_native_state(kind)
        ):
            return self._elements(value, route)
        else:
            return False
        return True

    def _follow_items(self, container: Any, items: list[Any], route: Route) -> None:
        """A dict's clone has the real keys."""
        keys = len(items) // 2 if isinstance(container, dict) else 0
        is_cloned = route.is_proxied and self._proxies.clones(container)
        for n, item in enumerate(items):
            is_proxied = is_cloned and n >= keys and self._proxies.clones(item)
            self._follow(item, route.to(f"{route.name}[...]", None, is_proxied))

    def _elements(self, value: Any, route: Route) -> bool:
        try:
            elements = _as_array(value)
        except (TypeError, ValueError, RuntimeError):  # such as a tensor on a GPU
            return False
        self.copied.append((route.name, elements))
        if snapshot_of(value):
            self.guards.layout(route.name, value)
        else:
            subject = route.place or route.name
            self.guards.require(subject, "{}({}) == {}", _bits, value, _bits(value))
        for key in self._names & {"base", "strides"} if isinstance(value, np.ndarray) else ():
            self._binding(Place(f"{route.name}.{key}", getattr, value, key), route)
        if "flags" in self._names and isinstance(value, np.ndarray):
            self.guards.require(route.name, "{}.flags.num == {}", value, value.flags.num)
        if elements.dtype == object:
            self._follow_all(elements.flat, route.to(f"{route.name}[...]"))
        return True

    def _namespace(self, owner: Any, route: Route, whole: bool = False) -> None:
        """Guard the entries of its `__dict__` that could have been read, absent ones included."""
        entries, is_class = dict(vars(owner)), isinstance(owner, type)
        if is_class or type(owner) is FunctionType:
            for key in self._names & {"__name__", "__qualname__", "__doc__", "__globals__"}:
                self._binding(Place(f"{route.name}.{key}", getattr, owner, key), route)
        for key, value in entries.items():
            if not str(key).startswith("__"):
                is_read = whole or key in self._names
            else:  # Python calls `__getitem__` and its kin with no mention of them
                is_read = key in self._names or (is_class and self._is_hook(owner, value))
            if is_read:
                place = Place(f"{route.name}.{key}", _entry, owner, key, route.place)
                self._binding(place, route, self._is_cloned(place, route))
        if whole:
            self.guards.require(route.name, "[*{}.__dict__] == {}", owner, list(entries))
        elif is_class:  # a special method may be added, which no code names
            self.guards.require(route.name, "len({}) == {}", vars(owner), len(entries))
        if not whole and (absent := tuple(self._names - entries.keys())):
            self.guards.require(route.name, "{}.__dict__.keys().isdisjoint({})", owner, absent)

    def _is_hook(self, owner: Any, value: Any) -> bool:
        if type(value) is FunctionType:
            return value.__code__ in self._variables
        if issubclass(type(value), DecoratedFunction):
            return value.function.__code__ in self._variables
        is_own = callable(value) and origin(owner) is Origin.USER
        return is_own or type(value) in (classmethod, staticmethod, property)

    def _is_cloned(self, place: Place, route: Route) -> bool:
        if not (route.is_proxied and self._proxies.clones(place.owner)):
            return False
        return place in self._hidden or self._proxies.clones(place.read())

    def _class(self, kind: type, route: Route) -> None:
        whose = origin(kind)
        if whose is Origin.TRUSTED or package_of(kind) in MUTED:
            return
        if not is_native(kind):
            if whose is not Origin.STANDARD:
                self.guards.require(route.name, "{}.__mro__ is {}", kind, kind.__mro__)
            self._namespace(kind, route, whole=self._reads_any and whose is Origin.USER)
            self._follow_all([*kind.__bases__, type(kind)], route.to(route.name))
        elif package_of(kind) not in PURE_MODULES:
            named = [vars(kind)[name] for name in self._names & vars(kind).keys()]
            self._follow_all(named, route.to(route.name))  # such as datetime.now
        is_known = issubclass(kind, KNOWN) or package_of(kind) in PURE_MODULES
        is_named = route.place and not hasattr(kind, "__array__")
        if is_named and has_native_state(kind) and not is_known:
            self._unseen(route.name)  # a new one may read a file, or seed itself

    def _module(self, module: ModuleType, route: Route) -> None:
        package = module.__name__.partition(".")[0]
        if origin(module) is Origin.TRUSTED or package in PURE_MODULES | MUTED:
            for name in self._names & vars(module).keys():
                value = vars(module)[name]
                self._follow(value, route.to(f"{route.name}.{name}", None, route.is_proxied))
        else:
            if origin(module) is not Origin.USER:
                route = Route(route.name, route.place, route.is_proxied, is_own=False)
            self._namespace(module, route, self._reads_any and origin(module) is Origin.USER)
            if self._is_hook(module, vars(module).get("__getattr__")):
                self._follow(vars(module)["__getattr__"], route.to(route.name))

    def _function(self, function: FunctionType, route: Route) -> None:
        code, name = function.__code__, route.name
        if origin(function) is Origin.TRUSTED:
            return
        if function is not self._root or route.place:
            self._namespace(function, route.to(name), whole=False)
        if code not in self._variables:
            return
        self._closed.add(code)
        self.guards.require(f"the code of {name}", "{}.__code__ is {}", function, code)
        for defaults in ("__defaults__", "__kwdefaults__"):
            self._binding(Place(f"{name}.{defaults}", getattr, function, defaults), route)
        for variable, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if variable in self._variables[code]:
                is_proxied = id(cell) in self._proxies.cells and code not in self._unproxied
                self._binding(Place(variable, getattr, cell, "cell_contents"), route, is_proxied)

    def _builtin(self, function: Any, route: Route) -> None:
        owner = getattr(function, "__self__", getattr(function, "__objclass__", None))
        if owner is not None and not isinstance(owner, ModuleType | type):
            return self._follow(owner, route.to(route.name))
        package = package_of(owner if isinstance(owner, type) else function)
        if package not in {*PURE_MODULES, "numpy", "scipy"} and function is not os.fspath:
            self._unseen(route.name)
        return None

    def _follow_all(self, values: Iterable[Any], route: Route) -> None:
        for value in values:
            self._follow(value, route)

    def _unseen(self, what: str, is_repeatable: bool = False) -> None:
        self.guards.unseen = self.guards.unseen or what
        self.is_repeatable &= is_repeatable


def _classes(value: Any) -> tuple[type, ...]:
    """Those that it is, or is an instance of."""
    return value.__mro__ if issubclass(type(value), type) else type(value).__mro__


def _decimals() -> object:
    context = getcontext()
    return context.prec, context.rounding, context.Emin, context.Emax


def _entry(owner: Any, key: str) -> Any:
    return vars(owner)[key]


def _referent(reference: Any, _: None) -> Any:
    return reference()


def _is_set(owner: Any, name: str) -> bool:
    try:
        return hasattr(owner, name)
    except ValueError:  # an empty cell
        return False


def _as_array(value: Any) -> Any:
    """A PyTorch tensor that records gradients shows its elements only once it is detached."""
    return np.asarray(value.detach() if hasattr(value, "detach") else value)


def _bits(value: Any) -> object:
    elements = _as_array(value)
    return elements.shape, elements.dtype, elements.tobytes()
