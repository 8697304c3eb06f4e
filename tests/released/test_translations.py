"""A kernel whose identity or loop names change loses its records in every user's log."""

import pytest

from tests.released.pinned import FOLDER, KERNELS, describe


@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_keeps_its_identity_and_its_loop_names(name):
    assert describe(KERNELS[name]()) == (FOLDER / f"{name}.txt").read_text(encoding="utf-8")


def test_no_pinned_kernel_has_gone():
    assert {path.stem for path in FOLDER.iterdir()} == KERNELS.keys()
