import pytest

from autotune.runtime.kernel_file import row_major_workload
from space.frontend.formula.definition import Definition


@pytest.fixture(scope="session")
def workload_of():
    def make(compute, inputs, outputs, **sizes):
        return row_major_workload(Definition.parse(compute, inputs, outputs), sizes, threads=1)

    return make
