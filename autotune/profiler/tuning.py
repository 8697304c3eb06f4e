"""What tuning a profile's kernels has gained, for each and for the whole."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from autotune.phrases import counted, duration, workload_title

if TYPE_CHECKING:
    from autotune.search.job import Result

COLUMNS = ("calls", "before", "after", "speed-up", "trials", "tuning")


@dataclass(frozen=True)
class Gain:
    """Of one row of the profile."""

    name: str
    sizes: Mapping[str, int | str]
    threads: int
    count: int
    before_s: float  # of all its calls, as the profile saw them
    speedup: float  # of the winner over the schedule that ran, timed side by side
    result: "Result | None"  # None if it was not tuned

    @property
    def row(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "sizes": dict(self.sizes),
            "threads": self.threads,
            "count": self.count,
            "before_s": self.before_s,
            "after_s": self.before_s / self.speedup,
            "trials": self.result.trials if self.result else 0,
            "tuning_s": self.result.wall_s if self.result else 0.0,
            "ending": self.result.ending if self.result else None,
        }


class Tuning(list["Result"]):
    """The result of each search. As text, it is a table of the times before and after."""

    def __init__(self, gains: Iterable[Gain], program_s: float) -> None:
        gains = list(gains)
        super().__init__({id(each.result): each.result for each in gains if each.result}.values())
        self.rows = [each.row for each in gains]
        self.before_s: float = sum(row["before_s"] for row in self.rows)  # in all kernels
        self.after_s: float = sum(row["after_s"] for row in self.rows)
        self.program_s = max(program_s, self.before_s)  # several threads may have made the calls

    def __str__(self) -> str:
        if not self.rows:
            return "No kernel was called, so there is nothing to tune."
        whole = {
            "count": sum(row["count"] for row in self.rows),
            "before_s": self.before_s,
            "after_s": self.after_s,
            "trials": sum(result.trials for result in self),
            "tuning_s": sum(result.wall_s for result in self),
        }
        program = {
            "before_s": self.program_s,
            "after_s": self.program_s - self.before_s + self.after_s,
        }
        titles = [workload_title(r["name"], r["sizes"], r["threads"]) for r in self.rows]
        lines = [
            (COLUMNS, "kernel"),
            *zip(map(_cells, self.rows), titles, strict=True),
            (_cells(whole), "all kernels"),
            (_cells(program), "the whole program, without compiling"),
        ]
        table = ["".join(f"{cell:>9} " for cell in cells) + f" {title}" for cells, title in lines]
        notes = [
            "",
            "After is before, over the winner's lead when the two were timed side by side.",
        ]
        if not any(result.trials and result.ending != "no time" for result in self):
            notes += [] if self and self[0].exhausted else ["There was no time to search."]
        elif untuned := sum(row["ending"] in (None, "no time") for row in self.rows):
            notes.append(f"{counted(untuned, 'kernel')} got no search: others had more to gain.")
        return "\n".join(table + notes)


def _cells(row: Mapping[str, Any]) -> tuple[str, ...]:
    before_s, after_s = row["before_s"], row["after_s"]
    return (
        str(row.get("count", "")),
        duration(before_s),
        duration(after_s),
        f"{before_s / after_s if after_s else 1:.2f}x",
        str(row.get("trials", "")),
        f"{row['tuning_s']:.1f} s" if row.get("tuning_s") else "",
    )
