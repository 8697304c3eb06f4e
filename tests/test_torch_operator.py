"""`autotune.torch.op`."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest

import autotune
from tests.halves import needs_bfloat16

torch = pytest.importorskip("torch")
assert_close = torch.testing.assert_close


@autotune.fuse
def dense(x, w, scale):
    return np.tanh(x @ w) * scale


@autotune.fuse
def dense_backward(grad, x, w, scale):
    inner = grad * scale * (1 - np.tanh(x @ w) ** 2)
    return inner @ w.T, x.T @ inner


def dense_backward_in_pytorch(grad, x, w, scale):
    inner = grad * scale * (1 - torch.tanh(x @ w) ** 2)
    return inner @ w.T, x.T @ inner, None


@autotune.kernel
def add_into(x, total):
    for i in range(len(x)):
        total[i] += x[i]
    return total


@autotune.kernel
def running_positives(x):
    return np.cumsum(x[x > 0])


def operands(rows=5):
    torch.manual_seed(rows)
    return torch.randn(rows, 7, requires_grad=True), torch.nn.Parameter(torch.randn(7, 3))


def assert_same_with_gradients(function, x, w):
    found, wanted = function(x, w, 2.0), torch.tanh(x @ w) * 2
    assert_close(found, wanted)
    assert_close(*[torch.autograd.grad((y * y).sum(), (x, w)) for y in (found, wanted)])


@pytest.fixture
def compiled():
    """Compiles a function as one graph, and keeps the graphs that it has needed."""
    from torch._dynamo.backends.debugging import aot_eager

    def backend(graph, inputs):
        compile.graphs.append(graph)
        return aot_eager(graph, inputs)

    def compile(function, **options):
        return torch.compile(function, backend=backend, fullgraph=True, **options)

    compile.graphs = []
    yield compile
    torch.compiler.reset()


@pytest.mark.parametrize("backward", [dense_backward, dense_backward_in_pytorch])
def test_it_has_the_gradient_that_backward_gives(backward):
    operator = autotune.torch.op(dense, backward)
    assert_same_with_gradients(operator, *operands())
    assert_same_with_gradients(lambda x, w, s: copy.copy(operator)(x, w=w, scale=s), *operands())


def test_gradients_do_not_depend_on_the_order_of_keywords_or_keys():
    def backward(grad, given):
        found = dense_backward_in_pytorch(grad, **given)
        return {"x": found[0], "w": found[1]}

    square = [torch.randn(4, 4, requires_grad=True) for _ in "xw"]
    named = autotune.torch.op(dense, dense_backward)
    keyed = autotune.torch.op(autotune.fuse(lambda given: dense(**given)), backward)
    assert_same_with_gradients(lambda x, w, s: named(scale=s, w=w, x=x), *square)
    assert_same_with_gradients(lambda x, w, s: keyed({"w": w, "scale": s, "x": x}), *square)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # of PyTorch's own imports
def test_a_tangent_a_transform_or_a_tensor_with_no_memory_is_refused():
    operator, (x, w) = autotune.torch.op(dense), (each.detach() for each in operands())
    with torch.autograd.forward_ad.dual_level():
        assert_close(operator(x[1:], w, 2.0), torch.tanh(x[1:] @ w) * 2)
        with pytest.raises(autotune.InputError, match="no forward-mode gradient"):
            operator(torch.autograd.forward_ad.make_dual(x, x + 1), w, 2.0)
    with pytest.raises(autotune.InputError, match="under a transform"):
        torch.func.functionalize(lambda x: operator(x[1:], w, 2.0))(x)
    w.untyped_storage().resize_(0)
    with pytest.raises(autotune.InputError, match="has no memory"):
        operator(x, w, 2.0)


def test_one_array_as_two_gradients_is_accumulated_once_in_each():
    for pair in (lambda g, x, y: (d := g * 2, d), lambda g, x, y: (d := g * 2, d[:])):
        operator = autotune.torch.op(autotune.fuse(lambda x, y: (x + y) * 2), autotune.fuse(pair))
        x, y = (torch.ones(3, requires_grad=True) for _ in "xy")
        for _ in range(2):
            operator(x, y).sum().backward()
        assert x.grad.tolist() == y.grad.tolist() == [4, 4, 4]


def test_a_missing_or_short_gradient_is_an_error_of_the_backward_pass():
    for backward, words in [
        (None, "dense has no gradient"),
        (lambda g, *_: g, "1 gradient.s. for 2"),
    ]:
        y = autotune.torch.op(dense, backward)(*operands(), 2.0)
        with pytest.raises(autotune.Error, match=words):
            y.sum().backward()
    with pytest.raises(autotune.InputError, match="Decorate it"):
        autotune.torch.op(np.tanh)


@needs_bfloat16
def test_every_number_and_array_in_a_result_is_a_tensor():
    operator = autotune.torch.op(autotune.fuse(lambda x: {"twice": x * 2, "more": (x.sum(), None)}))
    x = torch.nn.Parameter(torch.ones(4, dtype=torch.bfloat16))
    for mode in (torch.no_grad, torch.enable_grad):
        with mode():
            assert_close(operator(x), {"twice": x * 2, "more": (x.sum(), None)})


def test_it_writes_a_tensor_only_while_no_gradient_is_recorded():
    operator, total = autotune.torch.op(add_into), torch.zeros(3)
    assert operator(torch.ones(3), total) is total is operator(x=torch.ones(3), total=total)
    with pytest.raises(autotune.Error, match="writes total, which is read-only"):
        operator(torch.ones(3, requires_grad=True), total)
    assert total[0] == 2


def test_it_tells_autograd_what_python_writes_in_a_container():
    def scatter(pair):
        np.put(pair[1], np.argsort(pair[0]), pair[0])

    x, y = torch.ones(3), torch.zeros(3)
    autotune.torch.op(autotune.kernel(scatter))([x, y])
    assert y[0] == 1 and y._version and not x._version


def test_weights_may_be_in_containers_or_captured_constants(compiled):
    x, w = operands()
    layer = autotune.torch.op(
        autotune.fuse(lambda x, layers, scale: dense(x, layers[0]["w"], scale)),
        lambda grad, x, layers, scale: dense_backward_in_pytorch(grad, x, layers[0]["w"], scale),
    )
    assert_same_with_gradients(compiled(lambda x, w, s: layer(x, [{"w": w}], s)), x, w)
    record = autotune.torch.op(autotune.fuse(lambda x, record: x @ record.w))
    with pytest.raises(autotune.InputError, match="would get no gradient"):
        record(x, SimpleNamespace(w=w))
    fixed = autotune.constant(w)
    product = autotune.torch.op(autotune.fuse(lambda x: x @ fixed))
    with torch.no_grad():
        assert_close(compiled(lambda x: product(x))(x), x @ w)


def test_one_graph_serves_many_sizes_with_their_gradients(compiled):
    operator = autotune.torch.op(dense, dense_backward)
    model = compiled(lambda x, w, scale: operator(x + 0, w, scale) * 1, dynamic=True)
    counts = set()
    for rows in (5, 6, 9):
        assert_same_with_gradients(model, *operands(rows))
        counts.add(len(compiled.graphs))
    assert len(counts) == 1


def test_a_graph_is_made_again_where_the_translation_changes(compiled):
    head = autotune.torch.op(autotune.fuse(lambda x: x[:4] * 2))
    model = compiled(lambda x: head(x) + 1, dynamic=True)
    for length in (6, 7, 3):
        assert_close(model(torch.ones(length)), torch.full((min(length, 4),), 3.0))
    assert len(compiled.graphs) == 2


def test_a_graph_sees_what_is_written(compiled):
    lines, vector = "Y[i] = X[i] * 2\nS = sum(X[k] for k in range(N))", "float32[N]"
    double = autotune.torch.op(autotune.define(lines, {"X": vector}, {"Y": vector, "S": "float32"}))
    add = autotune.torch.op(add_into)

    def step(x, total):
        before = total * 1
        add(double(x)[0], total)
        return before, add(total, total) + double(x)[1]

    ours, theirs = torch.ones(3), torch.ones(3)
    assert_close(compiled(step)(torch.ones(3), ours), step(torch.ones(3), theirs))
    assert ours[0] == theirs[0] == 6


def test_a_whole_program_is_part_of_a_graph_if_its_shapes_do_not_depend_on_data(compiled):
    fixed = autotune.torch.op(autotune.kernel(lambda x: np.cumsum(x)))
    x = torch.ones(9)
    assert_close(compiled(lambda x: fixed(x) * 2)(x), x.cumsum(0) * 2)
    varying = autotune.torch.op(running_positives)
    with pytest.raises(autotune.Error, match="the graph was made for"):
        compiled(lambda x: varying(x))(x)


def test_a_graph_sees_a_write_that_drawn_values_do_not_cause(compiled):
    @autotune.torch.op
    @autotune.kernel
    def lower_peaks(limits, x):
        i = 0
        while x[i] > limits[0] + 5:
            x[i] = limits[0]
            i += 1

    x = torch.tensor([9.0, 8.0, 0.0])
    compiled(lambda x: lower_peaks(torch.ones(1), x))(x)
    assert x.tolist() == [1, 1, 0]


def test_an_exported_graph_calls_the_custom_operator():
    class Layer(torch.nn.Module):
        def forward(self, x, w):
            return operator(x, w, 2.0)

    operator, (x, w) = autotune.torch.op(dense), (each.detach() for each in operands())
    exported = torch.export.export(Layer(), (x, w))
    assert "autotune.call" in exported.graph_module.code
    assert_close(exported.module()(-x, w), Layer()(-x, w))
