import inspect
import shutil
import subprocess

import numpy as np
import pytest

from autotune.cli.export_program import exported
from autotune.compiler.target import host_cpu
from space.errors import InputError
from tests.export.test_c_programs import EMULATOR
from tests.programs.differential import compiled

WEIGHTS = np.array([1.0, 2.0, 4.0])
MAIN = """
#include <stdio.h>
#include <stdlib.h>
#include "climb.h"

int main(void) {
    static double a[48 * 48];
    for (int n = 48; n > 40; n -= 7) {
        double *rows;
        int64_t count, steps;
        for (int i = 0; i < n * n; i++) a[i] = 0.01 * (i % 3);
        int status = climb(a, n, n, 2, &rows, &count, &steps);
        printf("%d %d %d %.17g ", status, (int) count, (int) steps, rows[count - 1]);
        free(rows);
        printf("%d ", climb(a, n, n, 3, &rows, &count, &steps) == AUTOTUNE_BAD_INDEX);
    }
    return climb(a, 48, 5, 2, 0, 0, 0) != AUTOTUNE_BAD_SIZES;
}
"""


def climb(a, k):
    steps, scale = 0, 1.0
    while steps < 3:
        scale, steps = WEIGHTS[k + steps // 9], steps + 1
        a = a @ a * scale
    return a[::2, 1], steps


@pytest.mark.linux
@pytest.mark.skipif(not shutil.which("gcc"), reason="needs a C compiler")
def test_c_calls_a_whole_program_at_any_size(tmp_path, autotune):
    head = "import autotune, numpy as np\nWEIGHTS = np.array([1.0, 2.0, 4.0])\n"
    head += "@autotune.kernel(example=(np.ones((48, 48)), 2))\n"
    (script := tmp_path / "model.py").write_text(head + inspect.getsource(climb))
    assert not autotune("export", f"{script}:climb", "--out", tmp_path, "--threads", 2).status
    assert b"autotune_kernel0" in (tmp_path / "climb.o").read_bytes()
    (tmp_path / "main.c").write_text(MAIN)
    link = ["gcc", "-Wall", "-Werror", "main.c", "climb.o", "-lm", "-lpthread", "-o", "main"]
    subprocess.run(link, cwd=tmp_path, check=True)
    output = subprocess.run(
        [*EMULATOR, tmp_path / "main"], capture_output=True, text=True, check=True
    ).stdout
    wanted = []
    for n in (48, 41):
        rows, steps = climb(0.01 * (np.arange(n * n) % 3).reshape(n, n), 2)
        wanted += [0, len(rows), steps, rows[-1], 1]
    np.testing.assert_allclose(list(map(float, output.split())), wanted, rtol=1e-12)


def test_returns_of_different_types_have_no_c_signature():
    def either(x):
        if x[0] > 0:
            return x[0]
        return x[1:]

    with pytest.raises(InputError, match="one type of result"):
        exported("either", compiled(either), (np.ones(5),), host_cpu())
