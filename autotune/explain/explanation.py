"""What `explain` returns."""

from collections.abc import Iterable

from autotune.explain.findings import examine
from autotune.explain.prose import section_of
from autotune.explain.rows import Row, rows_of
from autotune.explain.subject import Subject
from autotune.runtime.variant import compiling

NOTHING = "No variant has been compiled yet. Call the kernel, or pass its arguments to explain."


class Explanation(str):
    """Text with a section for each variant. `rows` has the same as data, as `--json` prints it."""

    rows: list[Row]

    def __repr__(self) -> str:
        """So that a prompt or a notebook shows it as it is printed."""
        return str(self)


def explain(subjects: Iterable[Subject], measure: bool = True) -> Explanation:
    with compiling:
        findings = [examine(subject, measure) for subject in subjects]
    explanation = Explanation("\n\n\n".join(map(section_of, findings)) or NOTHING)
    explanation.rows = [row for each in findings for row in rows_of(each)]
    return explanation
