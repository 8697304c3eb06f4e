import numpy as np
from numpy.testing import assert_array_equal

import autotune
from autotune.runtime import observers


class Notes(list):
    def called(self, kernel, variant, seconds, sizes, operands):
        self.append(("called", kernel, sizes["N"], seconds > 0))

    def compiled(self, kernel, variant, seconds, sizes):
        self.append(("compiled", kernel, sizes["N"], seconds > 0))


def test_an_observer_sees_each_call_and_compile_only_while_it_watches():
    double = autotune.define("Y[i] = 2 * X[i]", {"X": "float32[N]"}, {"Y": "float32[N]"})
    x, notes = np.ones(3, np.float32), Notes()
    double(x)
    observers.subscribe(notes)
    try:
        for each in (x, x, x, x[:2]):
            assert_array_equal(double(each), 2 * each)
    finally:
        observers.unsubscribe(notes)
    double(x)
    events = [("called", 3)] * 3 + [("compiled", 2), ("called", 2)]
    assert notes == [(event, double, size, True) for event, size in events]
