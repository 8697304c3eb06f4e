"""A decorated function follows the state that it captures, whatever kind of object holds it."""

import threading
import warnings
from contextlib import contextmanager

import numpy as np
import pytest

import autotune
from tests.python.capturing import program


@contextmanager
def translations(kernel):
    """Counts them, and turns a warning into an error."""
    made, translate = [], kernel.translate
    kernel.translate = lambda *args: made.append(args) or translate(*args)
    with warnings.catch_warnings(action="error"):
        yield made


# What is set up, the number that the function reads, and a change of that number.
BOTH = {
    "global": ("G = 1.0", "G", "G = 3.0"),
    "sign of zero": ("G = 0.0", "math.copysign(1.0, G)", "G = -0.0"),
    "dict subclass": ("class C(dict): pass\nc = C(); c.lr = 1.0", "c.lr", "c.lr = 3.0"),
    "its item": ("class C(dict): pass\nc = C(a=1.0)", "c['a']", "c['a'] = 3.0"),
    "dict with attributes": (
        "class C(dict): __getattr__ = dict.__getitem__\nc = C(a=1.0)",
        "c.a",
        "c['a'] = 3.0",
    ),
    "list subclass": ("class C(list): pass\nc = C([1.0])", "c[0]", "c[0] = 3.0"),
    "function attribute": ("def h(): return h.a\nh.a = 1.0", "h()", "h.a = 3.0"),
    "class attribute": ("Box.a = 1.0; b = Box()", "b.a", "Box.a = 3.0"),
    "shadowed by the instance": ("Box.a = 1.0; b = Box()", "b.a", "b.a = 3.0"),
    "shadowed by a subclass": ("Box.a = 1.0\nclass C(Box): pass\nb = C()", "b.a", "C.a = 3.0"),
    "class": ("Box.a = 1.0; b = Box()\nclass C: a = 3.0", "b.a", "b.__class__ = C"),
    "bases": (
        "Box.a = 1.0\nclass C(Box): pass\nclass D: a = 3.0\nb = C()",
        "b.a",
        "C.__bases__ = (D,)",
    ),
    "whole __dict__": ("b = Box(); b.a = 1.0", "b.a", "b.__dict__ = {'a': 3.0}"),
    "slot": ("class C: __slots__ = ('a',)\nb = C(); b.a = 1.0", "b.a", "b.a = 3.0"),
    "__getattr__": (
        "T = {'a': 1.0}\nclass C:\n def __getattr__(self, n):\n  if n in T: return T[n]\n"
        "  raise AttributeError(n)\nb = C()",
        "b.a",
        "T['a'] = 3.0",
    ),
    "property": ("Box.a = property(lambda s: 1 / s.n); b = Box(); b.n = 1", "b.a", "b.n = 4"),
    "cached property": (
        "class C:\n @functools.cached_property\n def a(self): return G\nG = 1.0; b = C()",
        "b.a",
        "G = 3.0; del b.a",
    ),
    "thread-local": ("t = threading.local(); t.a = 1.0", "t.a", "t.a = 3.0"),
    "module": ("m = types.ModuleType('m'); m.a = 1.0", "m.a", "m.a = 3.0"),
    "code": ("def h(): return 1.0\ndef g(): return 3.0", "h()", "h.__code__ = g.__code__"),
    "defaults": ("def h(c=1.0): return c", "h()", "h.__defaults__ = (3.0,)"),
    "keyword defaults": ("def h(*, c=1.0): return c", "h()", "h.__kwdefaults__['c'] = 3.0"),
    "mutable default": ("def h(c=[1.0]): return c[0]", "h()", "h.__defaults__[0][0] = 3.0"),
    "builtin": ("", "abs(-1.0)", "abs = math.exp"),
    "truth of a dict": ("d = {}", "(3.0 if d else 1.0)", "d[1] = 1"),
    "truth of a set": ("d = set()", "(3.0 if d else 1.0)", "d.add(1)"),
    "truth of an object": (
        "Box.__bool__ = lambda s: s.on; b = Box(); b.on = False",
        "(3.0 if b else 1.0)",
        "b.on = True",
    ),
    "late special method": ("b = Box()", "(3.0 if b else 1.0)", "Box.__len__ = lambda s: 0"),
    "length": ("d = [1]", "len(d)", "d.append(1)"),
    "array's shape": ("W = np.arange(6.0).reshape(2, 3)", "W[1, 0]", "W.shape = (3, 2)"),
    "array's dtype": ("W = np.ones(2)", "W[0]", "W.dtype = np.int64"),
    "array in an object": ("b = Bag(w=np.ones(2))", "b.w[0]", "b.w[0] = 3"),
    "enum": ("M = enum.Enum('M', {'A': 1.0, 'B': 3.0}); m = M.A", "m.value", "m = M.B"),
}
TRACED = {
    "late attribute": ("b = Box()", "getattr(b, 'a', 1.0)", "b.a = 3.0"),
    "late class attribute": ("b = Box()", "(1.0 + hasattr(b, 'a'))", "Box.a = 0"),
    "late slot": ("class C: __slots__ = ('a',)\nb = C()", "getattr(b, 'a', 1.0)", "b.a = 3.0"),
    "deleted attribute": ("b = Bag(a=3.0)", "getattr(b, 'a', 1.0)", "del b.a"),
    "late key": ("d = {}", "d.get('a', 1.0)", "d['a'] = 3.0"),
    "order of keys": ("d = {'a': 1.0, 'b': 3.0}", "[*d.values()][0]", "d['a'] = d.pop('a')"),
    "computed name": ("Box.w1 = 1.0; n = 1", "getattr(Box, f'w{n}')", "Box.w1 = 3.0"),
    "late computed name": ("b = Box(); n = 1", "getattr(b, 'w' + str(n), 1.0)", "b.w1 = 3.0"),
    "attrgetter": ("b = Bag(a=1.0); get = operator.attrgetter('a')", "get(b)", "b.a = 3.0"),
    "asdict": (
        "b = dataclasses.make_dataclass('D', ['a'])(1.0)",
        "sum(dataclasses.asdict(b).values())",
        "b.a = 3.0",
    ),
    "method of a namedtuple": (
        "class P(typing.NamedTuple):\n a: float\n def g(self): return G\nG = 1.0; p = P(1.0)",
        "p.g()",
        "G = 3.0",
    ),
    "replaced method": ("Box.g = lambda s: 1.0; b = Box()", "b.g()", "b.g = lambda: 3.0"),
    "super": (
        "Box.g = lambda s: 1.0\nclass C(Box):\n def g(self): return super().g()\nb = C()",
        "b.g()",
        "Box.g = lambda s: 3.0",
    ),
    "ChainMap": ("d = {'a': 1.0}; c = collections.ChainMap({}, d)", "c['a']", "d['a'] = 3.0"),
    "UserList": ("c = collections.UserList([1.0])", "np.array(c)[0]", "c[0] = 3.0"),
    "deque": ("c = collections.deque([1.0, 3.0])", "c[0]", "c.rotate()"),
    "OrderedDict": (
        "c = collections.OrderedDict(a=1.0, b=3.0)",
        "next(iter(c.values()))",
        "c.move_to_end('a')",
    ),
    "view of a dict": ("d = {'a': 1.0}; v = d.values()", "sum(v)", "d['b'] = 2.0"),
    "configparser": (
        "c = configparser.ConfigParser(); c['s'] = {'g': '1'}",
        "c.getfloat('s', 'g')",
        "c['s']['g'] = '3'",
    ),
    "ContextVar": ("v = contextvars.ContextVar('v', default=1.0)", "v.get()", "v.set(3.0)"),
    "weak reference": ("b = Box(); b.a = 1.0; r = weakref.ref(b)", "r().a", "b.a = 3.0"),
    "partial": ("p = functools.partial(lambda a: a, a=1.0)", "p()", "p.keywords['a'] = 3.0"),
    "lru_cache": (
        "G = 1.0; h = functools.lru_cache(lambda: G)",
        "h()",
        "G = 3.0; h.cache_clear(); h()",
    ),
    "cached array": ("h = functools.cache(lambda n: np.ones(n))", "h(2)[0]", "h(2)[0] = 3"),
    "closure of a method": (
        "def make(a):\n class C:\n  def g(self): return a\n return C()\nb = make(1.0)",
        "b.g()",
        "type(b).g.__closure__[0].cell_contents = 3.0",
    ),
    "environment": ("", "float(os.getenv('GUARDED', 1))", "os.environ['GUARDED'] = '3'"),
    "array of objects": ("a = np.array([Bag(v=1.0)])", "a[0].v", "a[0].v = 3.0"),
    "poly1d": ("p = np.poly1d([1.0, 0.0])", "p(1.0)", "p[0] = 2.0"),
    "Fraction": ("q = fractions.Fraction(1)", "float(q + q)", "q = fractions.Fraction(3)"),
    "seeded inside": ("S = 1", "np.random.default_rng(S).random()", "S = 2"),
    "generator that is not drawn from": (
        "rng = np.random.default_rng(0); G = 1.0",
        "(G if G else rng.random())",
        "G = 3.0",
    ),
    "format": ("b = Bag(a=1)", "int('{0.a}'.format(b))", "b.a = 2"),
    "name of a function": ("def h(): pass", "len(h.__name__)", "h.__name__ = 'hh'"),
    "flags": ("a = np.ones(1)", "(1 + a.flags.writeable)", "a.flags.writeable = False"),
    "base of a view": ("a = np.ones(3)[:1]", "a.base[2]", "a.base[2] = 4"),
    "state of a generator": (
        "import copy; r = np.random.default_rng(0)",
        "copy.deepcopy(r).random()",
        "r.random()",
    ),
    "beside a file that is not used": (
        "import contextlib, sys\n@contextlib.contextmanager\ndef c(): yield\n"
        "def h():\n with c(): return b.a\nb = Bag(a=1.0, log=sys.stderr)",
        "h()",
        "b.a = 3.0",
    ),
    "logging": ("log = logging.getLogger('g'); G = 1.0", "(log.error('a') or G)", "G = 3.0"),
}
CASES = [(autotune.fuse, name) for name in BOTH | TRACED] + [(autotune.kernel, n) for n in BOTH]


@pytest.mark.parametrize(("decorator", "name"), CASES)
def test_a_change_is_seen_and_no_change_costs_nothing(decorator, name, monkeypatch):
    monkeypatch.setenv("GUARDED", "1")
    setup, number, change = (BOTH | TRACED)[name]
    function, x = program(setup, f"x[0] * {number}"), np.ones(1)
    kernel = decorator(function)
    with translations(kernel) as made:
        before = kernel(x)
        assert before == kernel(x) == function(x)
        assert len(made) == 1
        exec(change, function.__globals__)
        assert kernel(x) == function(x) != before


UNSEEN = {
    "clock": ("", "(time.time() > 0)", "time.time"),
    "date": ("", "(datetime.datetime.now().year > 0)", "datetime.datetime"),
    "file": ("import pathlib; p = os.devnull", "len(pathlib.Path(p).read_text())", ""),
    "entropy": ("", "(np.random.default_rng().random() < 2)", "urandom"),
    "own seed": ("", "(random.Random().random() < 2)", "random.Random"),
}


@pytest.mark.parametrize("name", UNSEEN)
def test_state_that_cannot_be_seen_is_read_once_on_each_call_with_one_warning(name):
    setup, number, words = UNSEEN[name]
    ours, theirs = (program(setup, f"x * {number}") for _ in range(2))
    kernel, x = autotune.fuse(ours), np.ones(1)
    with pytest.warns(RuntimeWarning, match=f"depends on .*{words}.*on every call") as caught:
        assert [kernel(x) for _ in range(4)] == [theirs(x) for _ in range(4)]
    assert len(caught) == 1


def test_a_translation_that_gives_the_same_formula_reuses_the_kernel():
    kernel = autotune.fuse(program("", "x * (time.time() > 0)"))
    with pytest.warns(RuntimeWarning):
        assert kernel.specialize([np.ones(1)]).kernel is kernel.specialize([np.ones(1)]).kernel


@pytest.mark.parametrize(
    "draw", ["np.random.rand()", "random.random()", "random.choice([0, 1])", "b.rng.random()"]
)
def test_a_draw_from_a_generator_is_no_formula_even_if_it_changes_no_result(draw):
    function = program("b = Bag(rng=np.random.default_rng(0))", f"x * ({draw} < 2)")
    with pytest.raises(autotune.InputError, match="changes something outside itself"):
        autotune.fuse(function).formula(np.ones(1))


def test_a_property_that_differs_on_each_read_is_refused():
    function = program("Box.a = property(lambda s: random.random()); b = Box()", "x[0] * b.a")
    with pytest.raises(autotune.InputError, match="another value each time"):
        autotune.kernel(function, strict=True)(np.ones(1))


@pytest.fixture(params=[autotune.kernel, autotune.fuse])
def decorator(request):
    return request.param


def test_each_thread_has_its_own_thread_local(decorator):
    function = program("t = threading.local(); t.a = 1.0", "x[0] * t.a")
    kernel, local, results = decorator(function), function.__globals__["t"], []

    def other():
        local.a = 3.0
        results.append(kernel(np.ones(1)))

    assert kernel(np.ones(1)) == 1
    thread = threading.Thread(target=other)
    thread.start(), thread.join()
    assert (*results, kernel(np.ones(1))) == (3, 1)


def test_the_functions_own_code_and_defaults_may_be_replaced(decorator):
    function, x = program("", "x[0] * a + b", "x, a=1.0, *, b=0.0"), np.ones(1)
    kernel = decorator(function)
    assert kernel(x) == kernel(x, b=0.0) == 1
    function.__defaults__ = (2.0,)
    assert kernel(x) == 2
    function.__kwdefaults__["b"] = 5.0
    assert kernel(x) == 7
    function.__code__ = program("", "y[0] - c", "y, c").__code__
    assert kernel(x) == kernel(x) == -1
    assert kernel(y=x, c=3.0) == -2
    function.__code__ = program("", "y[0] + c", "y, c").__code__
    function.__defaults__ = (4.0,)
    assert kernel(x) == 5


def test_code_that_a_reload_put_in_place_is_read_from_the_new_source(tmp_path):
    file, names = tmp_path / "reloaded.py", {}
    file.write_text("def f(x):\n    return x[0] + 1\n")
    exec(compile(file.read_text(), str(file), "exec"), names)
    kernel = autotune.kernel(old := names["f"])
    assert kernel(np.ones(1)) == 2
    file.write_text("def f(x):\n    return x[0] + 100\n")
    exec(compile(file.read_text(), str(file), "exec"), names)
    old.__code__ = names["f"].__code__
    assert kernel(np.ones(1)) == 101


RECORDS = """
@dataclasses.dataclass(frozen=True)
class Frozen:
    a: object = dataclasses.field(compare=False, repr=False)
class Equal:
    def __init__(self, a): self.a = a
    def __eq__(self, other): return True
    def __hash__(self): return 0
@dataclasses.dataclass(frozen=True, slots=True)
class Slotted:
    a: object
Named = collections.namedtuple("Named", "a")
"""


@pytest.mark.parametrize("kind", ["Frozen", "Equal", "Slotted", "Named"])
def test_arguments_that_compare_equal_are_told_apart_and_true_equals_are_not(decorator, kind):
    function = program(RECORDS, "x[0] * p.a", "x, p")
    kernel, make, x = decorator(function), function.__globals__[kind], np.ones(1, "int64")
    with translations(kernel) as made:
        for value in (1, 1.0, True, 0.0, -0.0, np.float32(1)) * 2:
            assert repr(kernel(x, make(value))) == repr(function(x, make(value)))
    assert len(made) == (5 if kind == "Named" else 6)  # a float in a tuple becomes an argument


@pytest.mark.parametrize("kind", ["Frozen", "Equal", "Bag"])
def test_an_argument_gives_its_own_arrays_as_they_are_now(decorator, kind):
    function = program(RECORDS, "x[0] * p.a[0]", "x, p")
    kernel, x = decorator(function), np.ones(1)
    first, second = (function.__globals__[kind](a=np.full(1, n)) for n in (1.0, 2.0))
    assert (kernel(x, first), kernel(x, second)) == (1, 2)
    first.a[0] = 5
    assert kernel(x, first) == 5


def test_a_fresh_but_equal_number_needs_no_translation(decorator):
    setup = "Box.dx = property(lambda s: 1 / s.n); b = Box(); b.n = 4; G = 0.5"
    function = program(setup, "x[0] * b.dx * G")
    kernel = decorator(function)
    with translations(kernel) as made:
        for _ in range(4):
            function.__globals__["G"] = float("0.5")
            assert kernel(np.ones(1)) == 0.125
    assert len(made) == 1


VARYING = {
    "global": ("G = 0.5", "G", "G = G + 1"),
    "integer": ("G = 1", "G", "G = G + 1"),
    "NumPy's": ("G = np.float32(1)", "G", "G = G + 1"),
    "in a helper": ("G = 0.5\ndef h(): return 2 * G", "h()", "G = G + 1"),
    "closure": (
        "def make(a):\n return lambda: a\nh = make(0.5)",
        "h()",
        "h.__closure__[0].cell_contents += 1",
    ),
    "item": ("d = {'time step': 0.5}", "d['time step']", "d['time step'] += 1"),
    "attribute": ("b = Box(); b.c = Bag(dt=0.5)", "b.c.dt", "b.c.dt += 1"),
    "argument's": ("p.dt = 0.5", "p.dt", "p.dt += 1"),
    "property": ("Box.dx = property(lambda s: 1 / s.n); p.n = 1", "p.dx", "p.n += 1"),
    "module's": ("m = types.ModuleType('m'); m.dt = 0.5", "m.dt", "m.dt += 1"),
    "array": ("p.w = np.ones(2)", "p.w[1]", "p.w = p.w + 1"),
}


@pytest.mark.parametrize("name", VARYING)
def test_a_captured_value_that_keeps_changing_becomes_an_argument(decorator, name):
    setup, number, change = VARYING[name]
    function = program(f"p = Box()\n{setup}", f"x[0] * {number}", "x, p")
    kernel, arguments = decorator(function), (np.ones(1), function.__globals__["p"])
    with translations(kernel) as made:
        for _ in range(12):
            assert kernel(*arguments) == function(*arguments)
            exec(change, function.__globals__)
    assert len(made) == 3


def test_a_value_that_changes_once_stays_a_constant(decorator):
    function, x = program("G = 2.0", "x[0] * G"), np.ones(1)
    kernel = decorator(function)
    kernel(x)
    function.__globals__["G"] = 3.0
    assert kernel.formula(x) == decorator(function).formula(x)


def test_a_varying_value_may_change_its_type(decorator):
    function, x = program("G = 0", "x[0] * G"), np.ones(1, "float32")
    kernel = decorator(function)
    for value in (1, 2, 3, 4, 2**70, 0.5, np.float64(2), True, 1.5):
        function.__globals__["G"] = value
        assert repr(kernel(x)) == repr(function(x))


def test_a_varying_value_that_has_to_be_a_constant_warns_once(decorator):
    function, x = program("N = 0; G = 0.5; T = tuple(range(12))", "x[T[N]] * G"), np.arange(12.0)
    kernel = decorator(function)
    with pytest.warns(RuntimeWarning, match="each time that N changes") as caught:
        for n in range(12):
            function.__globals__.update(N=n, G=n / 2)
            assert kernel(x) == function(x)
    assert len(caught) == 1


def test_a_varying_value_leaves_no_proxy_in_a_cache():
    function, x = program("G = 0.5; h = functools.cache(lambda v: 2 * v)", "x * h(G)"), np.ones(1)
    kernel, names = autotune.fuse(function), function.__globals__
    for _ in range(5):
        names["G"] += 1
        assert kernel(x) == 2 * names["G"]
        assert type(names["h"](names["G"])) is float


def test_a_varying_value_is_right_by_a_second_route():
    setup = "b = Box(); b.dt = 0.5; Box.other = b; known = {b: 2.0}"
    function, x = program(setup, "x * b.dt + Box.other.dt * known.get(b, 0)"), np.ones(1)
    kernel = autotune.fuse(function)
    for _ in range(5):
        function.__globals__["b"].dt += 1
        assert kernel(x) == function(x)


@pytest.mark.parametrize("length", [400, 20_000])
def test_a_deep_graph_of_objects_needs_no_stack(decorator, length):
    setup = f"head = None\nfor _ in range({length}):\n node = Box(); node.next = head\n"
    function = program(setup + " node.v = 2.0; head = node", "x[0] * head.next.v")
    assert decorator(function)(np.ones(1)) == 2


def test_a_captured_layer_of_pytorch_is_seen_whole():
    pytest.importorskip("torch")
    setup = "import torch; layer = torch.nn.Linear(1, 1)"
    function, x = program(setup, "x * layer.weight.detach().numpy()[0]"), np.ones(1)
    kernel = autotune.fuse(function)
    with translations(kernel) as made:
        assert kernel(x) == kernel(x) == function(x)
        function.__globals__["layer"].weight.data += 1
        assert kernel(x) == function(x)
    assert len(made) == 2
