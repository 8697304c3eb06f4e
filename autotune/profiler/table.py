"""A profile's rows as plain text."""

from collections.abc import Mapping, Sequence
from typing import Any

from autotune.phrases import byte_size, counted, duration, one_line, sizes_text, workload_title
from space.ir.program import row_major

Row = Mapping[str, Any]

TIMES = {"total": "total_s", "mean": "mean_s", "least": "min_s", "most": "max_s"}
RATES = {"in GB/s": "bytes_in_per_s", "out GB/s": "bytes_out_per_s", "GFLOPS": "operations_per_s"}
SHAPES_SHOWN = 4


def profile_table(rows: Sequence[Row], compile_s: float, remedy: str) -> str:
    """Sizes and files are long, so they stand under a row's numbers, which keep their columns."""
    if not rows:
        return "No kernel was called while the profile was on."
    heading = _columns("schedule", ["calls", *TIMES, *RATES, "compile"])
    calls, total_s = sum(row["count"] for row in rows), sum(row["total_s"] for row in rows)
    closing = [
        f"{counted(calls, 'call')} took {duration(total_s)}. "
        f"Compiling took {duration(compile_s)} besides."
    ]
    if any(row["untuned_hot"] for row in rows):
        closing.append(f"* Hot, and never tuned. {remedy}")
    return "\n".join([heading, *map(_entry, rows), "", *closing])


def _entry(row: Row) -> str:
    numbers = [
        str(row["count"]),
        *(duration(row[key]) for key in TIMES.values()),
        *(f"{row[key] / 1e9:.2f}" for key in RATES.values()),
        duration(row["compile_s"]) if row["compile_s"] else "-",
    ]
    lines = [
        _variant(row),
        _columns(f"  {row['origin']}{'*' * row['untuned_hot']}", numbers),
        *_seen(row),
    ]
    if row["cold"]:
        names, distance = one_line(", ".join(row["cold"])), byte_size(max(row["cold"].values()))
        lines.append(f"  cold: {names}, last used {distance} of other arrays ago")
    if row["origin"] == "library":
        lines.append("  NumPy's BLAS")
    elif row["file"]:
        lines.append(f"  {one_line(row['file'])}")
    return "\n".join(lines)


def _seen(row: Row) -> list[str]:
    """For a size class, the shapes that took the most time."""
    if not row["ranges"]:
        return []
    shapes = [
        f"{counted(shape['count'], 'call')} at "
        + sizes_text({name: shape["sizes"][name] for name in row["ranges"]})
        for shape in row["seen"][:SHAPES_SHOWN]
    ]
    if others := row["count"] - sum(shape["count"] for shape in row["seen"][:SHAPES_SHOWN]):
        shapes.append(f"{others} at other sizes")
    return [f"  code for {sizes_text(row['ranges'])}: {', '.join(shapes)}"]


def _variant(row: Row) -> str:
    types = " ".join(dict.fromkeys(row["dtypes"].values()))
    layouts = [
        f", {name} with strides {strides}"
        for name, strides in row["strides"].items()
        if tuple(strides) != row_major(tuple(row["shapes"][name]))
    ]
    title = workload_title(row["name"], row["sizes"], row["threads"])
    return f"{title}, {types}{''.join(layouts)}"


def _columns(first: str, others: Sequence[str]) -> str:
    return f"{first:<10}" + "".join(f" {cell:>9}" for cell in others)
