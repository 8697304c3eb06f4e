import shutil
import subprocess

import pytest

from tests.halves import needs_bfloat16

KERNEL = """
compute = "Y[i] = X[i] * s"
inputs = { X = "float16[3]", s = "float16" }
outputs = { Y = "bfloat16[3]" }
"""
PROGRAM = """
import autotune, numpy as np

@autotune.kernel(example=(np.ones(3, np.float16), np.float16(0)))
def first_above(x, limit):
    i = 0
    while x[i] <= limit:
        i += 1
    return x[i] * limit
"""
MAIN = """
#include <stdio.h>
#include "scale.h"
#include "first_above.h"

int main(void) {
    uint16_t x[3] = {0x3C00, 0x4200, 0xB800}, y[3], found; /* 1, 3 and -0.5 */
    if (scale(x, 0x4000, y) || first_above(x, 3, 0x4000, &found)) return 1;
    printf("%X %X %X %X", y[0], y[1], y[2], found);
    return 0;
}
"""


@needs_bfloat16
@pytest.mark.linux
@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_c_passes_half_floats_as_their_bits(tmp_path, autotune):
    for name, text in {"scale.toml": KERNEL, "model.py": PROGRAM, "main.c": MAIN}.items():
        (tmp_path / name).write_text(text)
    for source in ("scale.toml", "model.py:first_above"):
        assert not autotune("export", tmp_path / source, "--out", tmp_path, "--threads", 1).status
    assert "Y[3], the bits of bfloat16: written" in (tmp_path / "scale.h").read_text()
    link = ["cc", "-Wall", "-Werror", "main.c", "scale.o", "first_above.o", "-lm", "-lpthread"]
    subprocess.run(link, cwd=tmp_path, check=True)
    assert subprocess.check_output([tmp_path / "a.out"]) == b"4000 40C0 BF80 4600"
