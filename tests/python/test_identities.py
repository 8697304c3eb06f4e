"""An object that a function reaches by two routes is one object, and no proxy shows."""

import numpy as np
import pytest

import autotune
from tests.python.capturing import HEADER, program
from tests.python.undecorated import from_cell

ROUTES = {
    "global": ("", "W"),
    "view": ("V = W[::-1]", "V"),
    "attribute": ("b = Bag(w=W)", "b.w"),
    "item": ("d = {'w': W[:]}", "d['w']"),
    "list": ("d = [W]", "d[0]"),
    "closure": ("def make(w):\n return lambda: w\nh = make(W)", "h()"),
    "default": ("def h(w=W): return w", "h()"),
}


def aliased(setup, route):
    lines = f"W = np.arange(3.0)\n{setup}\ndef f(x):\n x[1] = 7.0\n return {route}[1] * 2\n"
    return from_cell(HEADER + lines)


@pytest.mark.parametrize("decorator", [autotune.kernel, autotune.fuse])
@pytest.mark.parametrize("first_call", [True, False])
@pytest.mark.parametrize("name", ROUTES)
def test_a_written_array_that_is_reached_twice_means_what_it_means_in_python(
    decorator, name, first_call
):
    function = aliased(*ROUTES[name])
    kernel, array = decorator(function), function.__globals__["W"]
    for _ in range(0 if first_call else 3):
        assert kernel(np.zeros(3)) == 2
    assert kernel(array) == 14


def test_a_tensor_is_a_route_to_its_memory():
    torch = pytest.importorskip("torch")
    function = aliased("import torch; t = torch.from_numpy(W)", "t.numpy()")
    assert autotune.fuse(function)(function.__globals__["W"]) == 14
    function = aliased("", "W")
    assert autotune.kernel(function)(torch.from_numpy(function.__globals__["W"])) == 14


@pytest.mark.parametrize("route", ["W", "b.w"])
def test_out_may_be_a_captured_array(route):
    function = program("W = np.arange(3.0); b = Bag(w=W)", f"x + {route}[::-1]")
    kernel, array, x = autotune.fuse(function), function.__globals__["W"], np.ones(3)
    for _ in range(6):
        expected = function(x)
        assert kernel(x, out=array).tolist() == expected.tolist()


TELLING = [
    "type(x) is np.ndarray",
    "type(W) is np.ndarray",
    "type(s) is float",
    "type(x.sum()) in (np.float64,)",
    "isinstance(Box, type)",
    "type(Box) is type and issubclass(enum.EnumType, type) and type[int] is not None",
    "isinstance(np, types.ModuleType)",
    "type(h) is types.FunctionType",
    "isinstance(fused, types.FunctionType)",
    "h.__name__ == 'h' and np.zeros.__name__ == 'zeros' and np.__name__ == 'numpy'",
    "getattr(h, 'slope', 0) == 2",
    "callable(np)",
    "b.h is h",
    "(lambda a, c: a is c)(h, b.h)",
    "h is h and np.zeros is np.zeros and W is W",
    "b.h == h and h in (b.h,) and h in {b.h: 1}",
    "id(b.h) == id(h)",
    "b.xp is np",
    "b.zeros is np.zeros",
    "b.tanh is np.tanh",
    "b.size is len",
    "b.w is W",
    "b.is_array(x)",
]


@pytest.mark.parametrize("test", TELLING)
def test_python_cannot_tell_a_proxy_from_its_target(test):
    setup = """
        def h(v): return v
        h.slope, W, fused = 2, np.ones(1), autotune.fuse(h)
        b = Box()
        vars(b).update(h=h, xp=np, zeros=np.zeros, tanh=np.tanh, size=len, w=W)
        Box.is_array = lambda self, v: isinstance(v, np.ndarray)
    """
    function, x = program(setup, f"x * (2 if {test} else 3)", "x, s"), np.ones(1)
    assert autotune.fuse(function)(x, 0.5) == function(x, 0.5)


def test_a_method_that_asks_for_the_type_of_a_traced_value_runs_in_python():
    setup = "Box.is_array = lambda self, v: type(v) is np.ndarray; b = Box()"
    assert autotune.fuse(program(setup, "x * (2 if b.is_array(x) else 3)"))(np.ones(1)) == 2


@pytest.mark.parametrize("other", ["y", "W"])
def test_is_sees_one_array_under_two_names(other):
    function = program("W = np.ones(1)", f"x * (2 if x is {other} else 3) + y", "x, y")
    kernel, array = autotune.fuse(function), function.__globals__["W"]
    assert kernel(np.ones(1), np.ones(1)) == kernel(np.ones(1), np.ones(1)) == 4
    assert kernel(array, array) == 3
