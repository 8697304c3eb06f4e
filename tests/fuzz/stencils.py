"""Random stencils, in a time loop or as a pipeline, and schedules that tile or slide them."""

from dataclasses import dataclass

AXES, SIZES = "ijk", "NMK"
LENGTHS = {1: [1, 7, 40, 131, 300], 2: [1, 3, 9, 20, 37, 90], 3: [2, 5, 9, 14, 21]}


@dataclass
class Stencils:
    lines: list
    inputs: dict
    outputs: dict
    sizes: dict
    rank: int

    @property
    def compute(self):
        return "\n".join(self.lines)


def time_loop(rng):
    """Its integers wrap around, so a step that reads one wrong element changes the result."""
    kernel = _empty(rng)
    names, carried = ["A", "B", "C"][: rng.choice([1, 2, 2, 3])], _type(kernel)
    kernel.inputs, kernel.outputs = dict.fromkeys([*names, "X"], carried), {}
    kernel.sizes["T"] = rng.choice([1, 2, 3, 5, 8, 13])
    kernel.lines += ["for t in range(T):", "    Drive = int32(t * t) // 3"]
    readable, wraps = [*names, "X"], rng.random() < 0.3
    for number in range(rng.randint(1, 4)):
        target = rng.choice(names) if rng.random() < 0.7 else f"F{number}"
        value = _stencil(rng, kernel, readable[::-1], wraps) + " + Drive" * (rng.random() < 0.3)
        kernel.lines.append(f"    {_element(kernel, target)} = {value}")
        readable.append(target)
    kernel.lines.append(f"    {_element(kernel, 'A')} += {_element(kernel, readable[-1])} * 3")
    kernel.outputs = {name: carried for name in names if name in ("A", *readable[len(names) :])}
    if rng.random() < 0.2:
        kernel.lines = ["Clock = 0", *kernel.lines, "    Clock += int32(t)"]
        kernel.outputs["Clock"] = "int32"
    return _pruned(kernel)


def pipeline(rng):
    kernel, readable = _empty(rng), ["X"]
    kernel.inputs, kernel.outputs = {"X": _type(kernel)}, {"Y": _type(kernel)}
    for name in [*[f"F{n}" for n in range(rng.randint(1, 3))], "Y"]:
        kernel.lines.append(f"{_element(kernel, name)} = {_stencil(rng, kernel, readable[::-1])}")
        readable.append(name)
    return _pruned(kernel)


def _empty(rng):
    rank = rng.choice([1, 2, 2, 2, 3])
    return Stencils([], {}, {}, {size: rng.choice(LENGTHS[rank]) for size in SIZES[:rank]}, rank)


def _pruned(kernel):
    """Without the lines and the inputs that nothing uses."""
    for line in reversed(kernel.lines):
        name = line.split()[0].partition("[")[0]
        if name[0] in "FD" and kernel.compute.count(name) == 1:
            kernel.lines.remove(line)
    kernel.inputs = {name: x for name, x in kernel.inputs.items() if f"{name}[" in kernel.compute}
    return kernel


def _type(kernel):
    return f"int32[{', '.join(SIZES[: kernel.rank])}]"


def _element(kernel, name):
    return f"{name}[{', '.join(AXES[: kernel.rank])}]"


def _stencil(rng, kernel, readable, wraps=False):
    """It reads the first of `readable`, and perhaps others."""
    if rng.random() < 0.15:  # the whole stage is a reduction
        rest = [f"max({axis} - 1, 0)" for axis in AXES[1 : kernel.rank]]
        taps = ", ".join(["min(i + r, N - 1)", *rest])
        return f"{rng.choice(['min', 'max'])}({readable[0]}[{taps}] for r in range(3))"
    names = [readable[0], *rng.choices(readable[:3], k=rng.randint(0, 3))]
    return " + ".join(f"{rng.randint(2, 9)} * {_read(rng, kernel, name, wraps)}" for name in names)


def _read(rng, kernel, name, wraps):
    axes, sizes = AXES[: kernel.rank], SIZES[: kernel.rank]
    moved = [f"{axis} + {rng.choice([-2, -1, -1, 0, 0, 1, 1, 3])}" for axis in axes]
    own, form = _element(kernel, name), rng.choice(["guard", "guard", "clamp", "wall", "window"])
    if wraps and rng.random() < 0.5:
        rest = [*axes[1:]]
        return f"{name}[{', '.join([f'({moved[0]}) % {sizes[0]}', *rest])}]"
    if form == "clamp":
        pairs = zip(moved, sizes, strict=True)
        return f"{name}[{', '.join(f'min(max({x}, 0), {size} - 1)' for x, size in pairs)}]"
    if form == "wall":
        inside = ", ".join([f"max({sizes[0]} - 2, 0)", *axes[1:]])
        return f"({name}[{inside}] if {axes[0]} == {sizes[0]} - 1 else {own})"
    if form == "window":
        moved[0] = f"{axes[0]} + r - 1"
    tests = " and ".join(f"0 <= {x} < {size}" for x, size in zip(moved, sizes, strict=True))
    guarded = f"({name}[{', '.join(moved)}] if {tests} else {own})"
    return f"int32(sum({guarded} for r in range(3)))" if form == "window" else guarded


def sweep_steps(rng, plan, number):
    """Lines that reshape a stage's loops, and its outermost loop after them."""
    lines, order = [], list(plan.order)
    for depth, axis in enumerate(plan.stage.axes):
        if rng.random() < 0.5:
            outer, inner = f"o{number}_{depth}", f"n{number}_{depth}"
            lines.append(
                f"{outer}, {inner} = split({axis.name}, {rng.choice([1, 2, 3, 4, 4, 8, 16])})"
            )
            order[order.index(axis.name)] = outer
            order.append(inner)
    if len(order) > 1:
        lines.append(f"reorder({', '.join(order)})")
    if len(order) > len(plan.order) and rng.random() < 0.7:
        lines.append(f"vectorize({order[-1]})")
    if rng.random() < 0.5:
        lines.append(f"align({plan.stage.name})")
    return lines, order
