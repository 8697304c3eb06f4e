"""Which steps are rewrites."""

from space.schedule.text import Directive, parse

# Each rewrite, and what `explain` and `best` say that it does to a stage.
REWRITES = {
    "triangle": "only the tiles that are read are computed",
    "symmetric": "half is computed, and mirrored",
    "factorize": "factors are taken out of a sum",
    "reciprocal": "divisions are products with a reciprocal",
    "logistic": "1 + tanh is taken from one exponential",
    "winograd": "Winograd's minimal filtering",
    "strassen": "Strassen's seven products of quarters",
}


def rewrites_in(schedule: str) -> list[Directive]:
    return [line for line in parse(schedule) if line.step in REWRITES]
