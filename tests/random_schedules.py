"""Random legal schedules: random steps are proposed, and those that are refused are dropped."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from math import prod

from space.errors import ScheduleError
from space.ir.expr import loads
from space.lower.apply import apply_line, apply_schedule
from space.lower.placement import place
from space.rules.features import analyse
from space.rules.spaces import fused_space, generate_spaces
from space.schedule.holes import Space
from space.schedule.parts import distinct_parts, joined
from space.schedule.rewrites.names import rewrites_in
from space.schedule.text import parse

FACTORS = [1, 2, 2, 3, 4, 4, 5, 6, 7, 8, 8, 12, 16, 24, 32, 100]
DRAWS = 8  # nearly every point is sensible
MOST_COPIES = 48  # of one stage's body, to keep compiles quick


def random_rewrites(workload, rng):
    """A few legal rewrites, with inlining between them. Most that are proposed do not match."""
    nest, lines, wanted = apply_schedule(workload, ""), [], rng.choice([1, 1, 2, 3])
    for _ in range(60 if nest.plans else 0):
        with suppress(ScheduleError):
            line = _rewrite(nest, rng)
            nest = apply_line(nest, parse(line)[0])
            lines.append(line)
        if len(rewrites_in("\n".join(lines))) == wanted:
            break
    return lines


def _rewrite(nest, rng):
    stage = rng.choice([p for p in nest.plans for _ in range(1 + 3 * bool(p.reduced))]).stage
    free, reduced = ([a.name for a in axes] for axes in (stage.axes, stage.reduced))
    rows = ", ".join(rng.sample(free, min(2, len(free))))
    terms = ", ".join(rng.sample(reduced, min(rng.choice([1, 2, 2, 3]), len(reduced))))
    forms = (
        ["triangle({})", "reciprocal({})", "logistic({})"]
        + ["inline({})"] * (stage.role != "rewritten")
        + [f"symmetric({{}}, {rows})"] * bool(rows)
    )
    if terms:
        forms += [f"factorize({{}}, {terms})"]
        taps = ", ".join([a.name for a in stage.reduced if a.extent < 6 and rng.random() < 0.8])
        forms += [f"winograd({{}}, {taps or terms}, tile={rng.choice([2, 3, 4, 4, 5])})"] * 8
        forms += [f"strassen({{}}, {rows}, {rng.choice(reduced)})"] * bool(rows)
    return rng.choice(forms).format(stage.name)


def random_schedule(workload, rng, first=()):
    lines = list(first)
    nest = apply_schedule(workload, "\n".join(lines))
    for attempt in range(rng.choice([4, 10, 20, 30])):
        if not nest.plans:
            break
        line = _proposal(nest, rng, attempt)
        try:
            tried = apply_line(nest, parse(line)[0])
            stages = place(tried, 16)
        except ScheduleError:
            continue
        if all(_is_affordable(stage, workload) for stage in stages):
            nest = tried
            lines.append(line)
    return "\n".join(lines)


def schedule_in_parts(workload, cpu, rng):
    """Cut anywhere but in the time loop. Each part has random steps, or the rules' guess."""
    stages = workload.program.stages
    places = [n for n in range(1, len(stages)) if not (stages[n - 1].time and stages[n].time)]
    ends = [0, *[n for n in places if rng.random() < 0.6], len(stages)]
    parts = distinct_parts(workload, [range(*pair) for pair in pairwise(ends)])
    draws = [partial(random_schedule, rng=rng), lambda w: Space.parse(fused_space(w, cpu)).guess]
    return joined([replace(each, schedule=rng.choice(draws)(each.workload)) for each in parts])


def _is_affordable(stage, workload):
    copies = prod(loop.extent for loop in stage.path if loop.kind in ("unrolled", "dot"))
    turns = prod(loop.stop.typical for loop in stage.path)
    return copies <= MOST_COPIES and turns <= 50 * workload.typical.program.operations + 10**6


def _proposal(nest, rng, n):
    plan = rng.choice(nest.plans)
    stage, order = plan.stage.name, list(plan.order)
    anywhere = [loop for each in nest.plans for loop in each.order]
    if not order:
        return rng.choice(
            [f"inline({stage})", f"compute_at({stage}, at={rng.choice(anywhere or [None])})"]
        )
    loop, other = rng.choice(order), rng.choice(order)
    tensor = rng.choice([load.tensor for load in loads(plan.stage.body)] or list(nest.tensors))
    read_at = rng.choice([None, *order, *nest.around(plan)])
    following = order[(order.index(loop) + 1) % len(order)]
    rng.shuffle(order)
    options = {
        f"o{n}_, i{n}_ = split({loop}, {rng.choice(FACTORS)})": 7,
        f"o{n}_, i{n}_ = split({loop}, parts={rng.choice([2, 3, 'threads'])})": 1,
        f"reorder({', '.join(order)})": 4,
        f"f{n}_ = fuse({loop}, {following})": 1.5,
        f"vectorize({plan.order[-1]})": 2,
        f"vectorize({loop})": 2,
        f"vectorize({loop}, {other})": 1,
        f"unroll({loop})": 3,
        f"parallel({loop})": 1.5,
        f"inline({stage})": 1.5,
        f"compute_at({stage}, at={rng.choice(anywhere)})": 4,
        f"slide({stage}, at={rng.choice(anywhere)})": 2,
        f"tile_time({n % 3 + 1}, {n % 2 * 4}, steps={n % 4 + 1}, parts={n % 5 // 2 + 1})": 1,
        f"tile_time({n % 3 + 1}, steps={n % 4 + 1}, parts={n % 2 + 1})": 1,
        f"compute_with({stage}, {tensor}, at={rng.choice(anywhere)})": 2,
        f"compute_with({stage}, at={rng.choice(anywhere)})": 1,
        f"cache_write({stage}, at={rng.choice([None, loop, loop, loop])}, resume={n % 3 > 0})": 2,
        f"c{n}_ = cache_read({tensor}, at={read_at}, packed={n % 4 > 0})": 2.5,
        f"cache_read({tensor}, at={read_at}, read={n % 2}, type={rng.choice([None, 'int16'])})": 1,
        f"p{n}_ = rfactor({loop})": 1,
        _rewrite(nest, rng): 1.5,
        f"pack({stage})": 0.5,
        f"stream({stage})": 0.3,
        f"align({stage})": 1,
        f"shift_loads({stage})": 1,
        f"prefetch({tensor}, at={loop}, ahead={n % 3}, of={other}, over={n % 2 + 1})": 0.3,
    }
    return rng.choices(list(options), list(options.values()))[0]


def generated_schedule(workload, cpu, rng):
    """A random point of the rules' spaces, of those that a search would try.

    An illegal one is an error. Only where an input is updated in place may a few be refused, for
    overwriting what they have yet to read, or where sizes vary, for boxes that fit only some.
    """
    refusals = 2 if workload.program.updated or workload.dynamic else 0
    spaces = [Space.parse(text) for text in generate_spaces(workload, cpu).values()]
    for _ in range(DRAWS):
        space = rng.choice(spaces)
        schedule = space.fill([rng.randrange(hole.options) for hole in space.holes])
        try:
            if analyse(workload, schedule, cpu).sensible:
                return schedule
        except ScheduleError:
            if (refusals := refusals - 1) < 0:
                raise
    raise AssertionError(f"none of {DRAWS} points of the spaces is sensible")
