"""The keywords of both decorators."""

import pickle

import numpy as np
import pytest

import autotune

pytestmark = pytest.mark.parametrize("decorator", [autotune.kernel, autotune.fuse])


def first(x):
    return x[0] * 2


def test_numbas_options_are_accepted(decorator):
    function = decorator(parallel=True, cache=True, nogil=True)(first)
    assert (function(np.ones(2)), function.threads) == (2, None)


def test_parallel_false_means_one_thread_unless_threads_are_given(decorator):
    assert decorator(first, parallel=False).plan(np.ones(2)).threads == 1
    assert decorator(first, parallel=False, threads=2).threads == 2


@pytest.mark.parametrize("widen", [False, True])
def test_widen_is_kept_by_pickling_and_with_schedule(decorator, widen):
    function = decorator(first, widen=widen).with_schedule("")
    assert pickle.loads(pickle.dumps(function)).widen is widen
    assert decorator(first).widen is False


def test_a_wrong_option_is_named(decorator):
    with pytest.raises(autotune.InputError, match=r"no thread=\. Did you mean threads"):
        decorator(thread=1)
    with pytest.raises(autotune.InputError, match="widen must be True or False"):
        decorator(widen="no")
