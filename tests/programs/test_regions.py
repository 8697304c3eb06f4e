import numpy as np
import pytest

import autotune
from autotune.python.growth import bounded, grows_faster
from autotune.python.source import Sources
from space.frontend.loops.translate import translate
from space.frontend.programs import regions
from tests.programs.differential import agrees, compiled, complexes, floats, integers


@pytest.fixture(autouse=True)
def small_regions(monkeypatch):
    monkeypatch.setattr(regions, "LEAST_WORK", 50)


def formulas(whole):
    return [each.kernel.source.definition.compute for each in whole.regions()]


def relax(u, tolerance):
    steps = 0
    while True:
        change = 0.0
        v = u.copy()
        for i in range(1, len(u) - 1):
            v[i] = 0.5 * (u[i - 1] + u[i + 1])
            change = max(change, abs(v[i] - u[i]))
        u, steps = v, steps + 1
        if change < tolerance:
            return u, steps


def test_a_nest_in_a_while_loop_is_a_kernel_that_gives_back_its_scalars():
    whole = agrees(relax, floats(100), 0.05)
    (region,) = whole.regions((floats(100), 0.05))
    assert region.calls == relax(floats(100), 0.05)[1]
    first = relax.__code__.co_firstlineno
    places = {each.line - first: each.place for each in whole.places()}
    assert [line for line, place in places.items() if place == "region"] == [4, 5, 6, 7]


def test_a_nest_with_little_work_stays_inline():
    assert not agrees(relax, floats(20), 0.05).regions()


def test_one_kernel_serves_every_step_of_a_recurrence():
    def running(a, x):
        for t in range(1, len(a)):
            a[t] = a[t - 1] * 0.5 + x[t : t + a.shape[1]]

    whole = agrees(running, floats(9, 64), floats(80))
    assert len(whole.regions()) == 1


def test_a_triangle_of_products_is_one_product():
    def gram(x):
        g = np.zeros((x.shape[1], x.shape[1]))
        for i in range(x.shape[1]):
            g[i, i:] = x[:, i] @ x[:, i:]
        return g

    product = formulas(agrees(gram, floats(7, 12)))[-1]
    assert "sum(" in product
    assert " + " not in product.partition("sum(")[2].partition(" for ")[0]


def test_each_product_of_a_chain_has_a_kernel_of_its_own():
    whole = agrees(lambda a: np.tanh(a @ a) @ a + 1, floats(9, 9))
    assert [each.count("sum(") for each in formulas(whole)] == [1, 1]


def test_operands_that_overlap_run_inline():
    def shift(a, b):
        for i in range(len(b)):
            a[i] = b[i] + 1

    x = floats(100)
    whole = agrees(shift, x[1:], x[:-1])
    assert not whole.regions()
    assert agrees(shift, x, floats(100), whole=whole).regions()


def test_a_bad_index_in_a_region_leaves_what_python_leaves():
    def lookup(out, table, at):
        for i in range(len(at)):
            out[i] = table[at[i]]

    at = integers(9, 100) - 4
    whole = agrees(lookup, floats(100), floats(9), at)
    assert whole.regions()
    at[60] = 9
    agrees(lookup, floats(100), floats(9), at, whole=whole)


def test_complex_arrays_are_operands():
    assert agrees(lambda z, w: (z * w + 1j) @ w, complexes(9, 9), complexes(9, 9)).regions()


def test_other_shapes_share_code():
    whole = compiled(lambda x: (x * 2).sum(axis=1))
    for rows in range(20, 26):
        agrees(whole.function, floats(rows, 8), whole=whole)
    assert len(whole.versions) == 1
    assert len({each.variant for each in whole.regions()}) == 2  # the first, and one for the rest


def test_a_profiler_sees_the_regions():
    whole = agrees(relax, floats(100), 0.05)
    with autotune.profile():
        steps = whole(floats(100), 0.05)[1]
    whole(floats(100), 0.05)
    assert [each.calls for each in whole.regions()] == [steps]


def energy(u, e):
    for t in range(len(e)):
        for i in range(len(u)):
            u[i] = u[i] * 0.5 + 1
        s = 0.0
        for i in range(len(u)):
            s += u[i]
        e[t] = s


def pairs(p, a):
    for i in range(len(p)):
        for j in range(i + 1, len(p)):
            w = 1 / np.sqrt((p[j] - p[i]) ** 2 + 0.01)
            a[i] += w
            a[j] -= w


@pytest.mark.parametrize(("function", "first"), [(energy, lambda n: 8), (pairs, lambda n: n)])
def test_a_formula_that_outgrows_its_loops_is_good_only_for_small_sizes(function, first):
    def at(n):
        names = function.__code__.co_varnames[:2]
        arguments = dict(zip(names, (np.zeros(first(n)), np.zeros(n)), strict=True))
        return translate(function, arguments, Sources(function).find)

    small, large = at(50), at(20_000)
    assert not grows_faster(small)
    assert grows_faster(large)
    assert bounded(small).hold(small.formula.sizes)
    assert not bounded(small).hold(large.formula.sizes)


def test_an_index_that_an_outer_loop_moves_is_not_kept_from_the_first_time():
    def spread(a, x):
        j = 0
        while j < len(a):
            for k in range(a.shape[1]):
                a[j, k] += x[(j + 1) % len(x)] * x[k]
            j += 1

    agrees(spread, floats(4, 60), floats(60))


def test_a_size_that_a_regions_kernel_takes_as_a_number_reaches_it():
    def count_below(other, y):
        n = 0
        while y[0] < 3:
            for i in range(len(y)):
                y[i] += 1 if n + i < len(other) else 0
            n += 5
        return y

    (region,) = agrees(count_below, floats(40), np.zeros(100)).regions()
    assert len(region.kernel.source.definition.inputs) == 3


def test_a_check_that_all_columns_share_does_not_keep_them_from_lanes():
    def scores(table, weights, seen, out):
        for t in range(len(seen)):
            for c in range(table.shape[1]):
                best = -np.inf
                for r in range(table.shape[0]):
                    best = max(best * 0.5, table[r, c])
                out[t, c] = best + weights[seen[t]]

    for seen in ([0, -1, 2], [1, 3, 0]):
        whole = agrees(scores, floats(6, 20), floats(3), np.array(seen), np.zeros((3, 20)))
    assert "strip" in whole.versions[0].listing()
