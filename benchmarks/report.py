"""A comparison's figures, and the three files that show them: JSON, a table and a plot."""

import platform
import re
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date
from importlib import metadata, util
from pathlib import Path

import msgspec
import psutil
import threadpoolctl

from autotune.compiler.target import host_cpu
from autotune.phrases import counted
from autotune.system.resources import usable_cores
from benchmarks.limits import Limit
from benchmarks.paired import OURS, speedup
from benchmarks.tables import figure, table
from benchmarks.tuning import Tuning
from benchmarks.worker import Entry

PACKAGES = ("autotune-kernels", "llvmlite", "numpy", "torch", "onnxruntime", "numba", "halide")


@dataclass
class Row:
    workload: str
    threads: int
    entries: list[Entry]
    limit: Limit | None = None
    tuning: Tuning | None = None
    disturbed: bool = False  # other programs were running just before or after the race

    def fastest(self, columns: Iterable[str]) -> Entry | None:
        wanted = set(columns)
        timed = [entry for entry in self.entries if entry.times and entry.column in wanted]
        return min(timed, key=seconds, default=None)

    @property
    def ours(self) -> Entry | None:
        return self.fastest([OURS])

    @property
    def best_peer(self) -> Entry | None:
        return self.fastest(entry.column for entry in self.entries if entry.column != OURS)

    @property
    def ratio(self) -> float | None:
        """Our speed over the fastest peer's."""
        return (
            speedup(self.ours.times, self.best_peer.times) if self.ours and self.best_peer else None
        )

    def share(self, entry: Entry | None) -> float | None:
        return self.limit.seconds / seconds(entry) if self.limit and entry else None


@dataclass
class Results:
    machine: str
    versions: dict[str, str]
    day: str
    peak_gflops: dict[int, dict[str, float]] = field(default_factory=dict)  # by threads and type
    rows: list[Row] = field(default_factory=list)

    @staticmethod
    def begin() -> "Results":
        installed = {package.name: package.version for package in metadata.distributions()}
        versions = {"Python": platform.python_version()}
        versions |= {name: installed[name] for name in PACKAGES if name in installed}
        for pool in threadpoolctl.threadpool_info():
            if pool["user_api"] == "blas":
                versions[pool["internal_api"]] = f"{pool['version']} ({pool.get('architecture')})"
        return Results(_machine(), versions, date.today().isoformat())

    @staticmethod
    def read(stem: Path) -> "Results":
        return msgspec.json.decode(Path(f"{stem}.json").read_bytes(), type=Results)

    def put(self, row: Row) -> None:
        """Add a row, or replace the one for its workload and threads."""
        for index, old in enumerate(self.rows):
            if (old.workload, old.threads) == (row.workload, row.threads):
                if not row.tuning and old.ours and row.ours:
                    row.tuning = old.tuning if old.ours.schedule == row.ours.schedule else None
                self.rows[index] = row
                return
        self.rows.append(row)

    def by_threads(self) -> dict[int, list[Row]]:
        counts = sorted({row.threads for row in self.rows})
        return {count: [row for row in self.rows if row.threads == count] for count in counts}

    def save(self, stem: Path) -> None:
        stem.parent.mkdir(parents=True, exist_ok=True)
        draft = Path(f"{stem}.json.part")  # an interruption must not leave half a file
        draft.write_bytes(msgspec.json.encode(self) + b"\n")
        draft.replace(f"{stem}.json")
        Path(f"{stem}.md").write_text(markdown(self), encoding="utf-8")


def seconds(entry: Entry) -> float:
    return statistics.median(entry.times)


def _machine() -> str:
    listing = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", listing.read_text()) if listing.exists() else None
    return (
        f"{model[1] if model else platform.processor()} ({host_cpu().name}), "
        f"{usable_cores()} cores, {8 * host_cpu().vector_bytes}-bit vectors, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()} {platform.machine()}"
    )


def heading(results: Results) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in results.versions.items())
    return f"{results.machine}. Measured on {results.day} with {versions}."


LEGEND = """\
Times are µs a call, the Python call included: medians over shuffled rounds, with warm caches.
Each peer shows its fastest version whose result was right; the fastest peer is in bold.
*Ratio* is that peer's time over ours, as the median of the paired rounds: above 1, we are faster.
*Limit* is the share that we reach of the measured peak of the workload's instructions, or of a
read or copy of as many bytes, whichever takes longer. *Tuning* is wall time, trials, failures."""


def markdown(results: Results) -> str:
    parts = ["# autotune beside its peers", heading(results), LEGEND]
    if any(row.ours and row.ours.name.endswith("fastmath") for row in results.rows):
        parts.append(
            "Our kernels have `fastmath=True`. A rewrite that does less work can pass the limit."
        )
    notes: list[str] = []
    for threads, rows in results.by_threads().items():
        columns = list(dict.fromkeys(entry.column for row in rows for entry in row.entries))
        columns.sort(key=lambda column: column != OURS)
        header = ["workload", *columns, "ratio", "limit", "tuning"]
        peaks = results.peak_gflops.get(threads, {})
        parts += [
            f"## {counted(threads, 'thread')}",
            summary(rows),
            "Measured peak: " + ", ".join(f"{peaks[t]:.1f} GFLOPS in {t}" for t in peaks) + ".",
            table(header, [_cells(row, columns, notes) for row in rows]),
        ]
    if notes:
        parts += ["## Notes", "\n".join(f"{n}. {note}" for n, note in enumerate(notes, 1))]
    failures = dict.fromkeys(
        f"- {row.workload}, {entry.column} ({entry.name}): `{entry.error}`"
        for row in results.rows
        for entry in row.entries
        if entry.error
    )
    if failures:
        parts += ["## Versions that failed", "\n".join(failures)]
    return "\n\n".join(parts) + "\n"


def summary(rows: Sequence[Row]) -> str:
    ratios = {row.workload: row.ratio for row in rows if row.ratio}
    if not ratios:
        return "No workload has both our time and a peer's."
    worst = min(ratios, key=lambda workload: ratios[workload])
    text = (
        f"Against the fastest peer on {len(ratios)} of {len(rows)} workloads: geometric mean "
        f"**{statistics.geometric_mean(ratios.values()):.2f}x**, "
        f"minimum **{ratios[worst]:.2f}x** ({worst})."
    )
    if disturbed := [row.workload for row in rows if row.disturbed]:
        text += f" **Unreliable, as the machine was busy: {', '.join(disturbed)}.**"
    shares = [(row.share(row.ours), row.share(row.best_peer)) for row in rows]
    if pairs := [(ours, theirs) for ours, theirs in shares if ours and theirs]:
        ours, theirs = map(statistics.geometric_mean, zip(*pairs, strict=True))
        text += f" Share of the limit: {ours:.0%}, and {theirs:.0%} for the fastest peers."
    return text


def _cells(row: Row, columns: Sequence[str], notes: list[str]) -> list[str]:
    cells = [row.workload, *(_time_cell(row, column, notes) for column in columns)]
    cells.append(figure(row.ratio, "{:.2f}"))
    share = row.share(row.ours)
    cells.append(f"{share:.0%} of {row.limit.bound}" if share and row.limit else "-")
    if row.tuning:
        return [*cells, f"{row.tuning.wall_s:.0f} s, {row.tuning.trials}, {row.tuning.failed}"]
    return [*cells, f"not in this run: {row.ours.name} plan" if row.ours else "-"]


def _time_cell(row: Row, column: str, notes: list[str]) -> str:
    """The column's best time. Its footnotes are numbered by their place in `notes`."""
    entry = row.fastest([column])
    if entry is None:
        return "failed" if any(each.column == column for each in row.entries) else "-"
    notes += [note for note in entry.notes if note not in notes]
    marks = ",".join(str(notes.index(note) + 1) for note in entry.notes)
    micros = seconds(entry) * 1e6
    text = f"{micros:.1f}" if micros < 100 else f"{micros:.0f}"
    return (f"**{text}**" if entry is row.best_peer else text) + (marks and f"<sup>{marks}</sup>")


def plot(results: Results, stem: Path) -> None:
    """One bar a workload, drawn from 1x. Does nothing without Matplotlib."""
    panels = results.by_threads()
    if not panels or not util.find_spec("matplotlib"):
        return
    from matplotlib.figure import Figure

    workloads = list(dict.fromkeys(row.workload for row in results.rows))
    page = Figure((2 + 5 * len(panels), 1.6 + 0.27 * len(workloads)), layout="constrained")
    page.suptitle(f"autotune's speed over the fastest peer's\n{results.machine}", fontsize=10)
    all_axes = page.subplots(1, len(panels), sharex=True, sharey=True, squeeze=False)[0]
    for axes, (threads, rows) in zip(all_axes, panels.items(), strict=True):
        for row in rows:
            if row.ratio and row.best_peer:
                place = workloads.index(row.workload)
                axes.barh(place, row.ratio - 1, left=1, color="C0" if row.ratio >= 1 else "C1")
                label = f" {row.ratio:.2f}x {row.best_peer.column}"
                axes.text(max(row.ratio, 1), place, label, va="center", fontsize=8)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set_title(counted(threads, "thread"), fontsize=10)
        axes.set_yticks(range(len(workloads)), workloads, fontsize=8)
        axes.set_ylim(len(workloads) - 0.5, -0.5)
        axes.spines[["top", "right"]].set_visible(False)
    ratios = [1, *(row.ratio for row in results.rows if row.ratio)]
    all_axes[0].set_xlim(0.9 * min(ratios), 1.3 * max(ratios))
    page.savefig(f"{stem}.png", dpi=120)
