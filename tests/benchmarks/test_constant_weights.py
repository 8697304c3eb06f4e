"""The script that times products with constant weights."""

from benchmarks import constant_weights


def test_it_writes_a_row_for_each_product(tmp_path, monkeypatch):
    for name in ("AUTOTUNE_DB", "AUTOTUNE_CACHE", "AUTOTUNE_LIBRARY"):  # which the script sets
        monkeypatch.setenv(name, "0")
    for probe in ("peak", "bandwidth"):
        monkeypatch.setattr(constant_weights, probe, lambda *_: 1e10)
    options = "--shapes 64x48 --rows 1 --rounds 1 --megabytes 1 --out"
    constant_weights.main([*options.split(), str(tmp_path / "table.md")])
    assert (tmp_path / "table.md").read_text("utf-8").count("| 64x48 | 1 |") == 2
