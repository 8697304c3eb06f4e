import re
import runpy
from pathlib import Path

import numpy as np


def test_the_example_of_the_page_has_a_region_in_serial_code(tmp_path, capsys):
    page = (Path(__file__).parents[2] / "docs" / "programs.md").read_text("utf-8")
    (script := tmp_path / "example.py").write_text(
        re.findall(r"```python\n(.*?)```", page, re.S)[0]
    )
    names = runpy.run_path(str(script))
    u, steps = names["relax"].py_func(names["plate"].copy(), 1e-2)
    assert steps == names["steps"]
    np.testing.assert_allclose(names["u"], u)
    assert {"region", "serial"} <= {*capsys.readouterr().out.split()}
