"""Random kernels as text, always valid, and small enough for Python loops to run."""

import math
import random
import re
from dataclasses import dataclass, field, replace

from tests.fuzz.oracle import FLOATS, INTEGERS, TYPES
from tests.halves import HALVES

SIZES = [1, 1, 2, 2, 3, 3, 4, 5, 5, 7, 8, 9, 11, 13, 16, 17, 19, 24, 31, 32, 33, 37, 67]
MAX_POINTS = 1200  # of one loop nest
# Names that the front end, the rules or the schedule language make or use themselves, words of C
# and LLVM, and letters outside ASCII.
AWKWARD_NAMES = """
    io ii ib it jo ji ko ki kp kr i_ j_ k_ i__ i0 i1 i2 task row width rows depth threads lane vec
    acc old copy partial update1 version0 sum2 T0_i T0_io Y_i choice maybe split fuse at parts
    inputs arena entry define void ptr i64 int static λ Δt größe 行 _
""".split()  # noqa: SIM905


@dataclass
class Kernel:
    sizes: dict = field(default_factory=dict)
    lines: list = field(default_factory=list)
    inputs: dict = field(default_factory=dict)
    outputs: dict = field(default_factory=dict)
    intermediates: dict = field(default_factory=dict)
    declared: dict = field(default_factory=dict)  # name: (type, shape)
    ulps: dict = field(default_factory=dict)  # the tolerance of each line that uses math

    @property
    def compute(self):
        return "\n".join(self.lines)

    def __str__(self):
        groups = ("inputs", "outputs", "intermediates", "sizes")
        return "\n".join([self.compute, *[f"{name}={getattr(self, name)}" for name in groups]])


@dataclass(frozen=True)
class Place:
    """Where an expression stands. Each index is text, and a size that its values stay below."""

    indices: tuple
    points: int
    depth: int

    def deeper(self):
        return replace(self, depth=self.depth - 1)


def random_kernel(rng):
    kernel = Writer(rng).write()
    return with_awkward_names(kernel, rng) if rng.random() < 0.4 else kernel


def with_halves(kernel, seed):
    """Some kernels get half floats for their float32 tensors, and an output made of bits."""
    rng = random.Random(f"halves {seed}")
    if rng.random() < 0.7:
        return kernel
    for name, (type, shape) in kernel.declared.items():
        if type == "float32" and name not in kernel.ulps and rng.random() < 0.7:
            kernel.declared[name] = (half := rng.choice(HALVES), shape)
            for group in (kernel.inputs, kernel.outputs, kernel.intermediates):
                group |= {name: group[name].replace(type, half)} if name in group else {}
    for name in [each for each in kernel.inputs if each not in kernel.outputs][:1]:
        shape, (_, *dimensions) = kernel.declared[name][1], kernel.inputs[name].partition("[")
        indices = [f"bit{n}" for n in range(len(shape))]
        bits = f"as_uint32(float32({subscript(name, indices)})) ^ 0x80000000"
        kernel.lines.append(f"{subscript('Bits', indices)} = as_float32({bits})")
        kernel.outputs["Bits"] = "float32" + "".join(dimensions)
        kernel.declared["Bits"] = ("float32", shape)
    return kernel


def with_awkward_names(kernel, rng):
    plain = re.compile(r"\b([ijhgtMNKLSYW]|[kTX]\d+|Arg)\b")
    used = list(dict.fromkeys(plain.findall(str(kernel))))
    names = dict(zip(used, rng.sample(AWKWARD_NAMES, len(used)), strict=True))

    def rename(part):
        match part:
            case str():
                return plain.sub(lambda found: names[found[0]], part)
            case list():
                return list(map(rename, part))
            case dict():
                return {rename(key): rename(value) for key, value in part.items()}
        return part

    return Kernel(**{name: rename(part) for name, part in vars(kernel).items()})


class Writer:
    def __init__(self, rng):
        self.rng, self.kernel = rng, Kernel()
        self.sizes = {name: 0 if self.chance(0.02) else rng.choice(SIZES) for name in "MNKL"}
        self.tensors = {}  # name: (type, dimensions)
        self.unread = []
        self.time = ()  # inside the time loop, its index and size
        self.usual_type = rng.choice(["float32"] * 6 + ["float64", "int32"] * 2 + TYPES)

    def chance(self, probability):
        return self.rng.random() < probability

    def type(self):
        return self.usual_type if self.chance(0.75) else self.rng.choice(TYPES)

    def write(self):
        count = self.rng.choice([1, 1, 2, 2, 3, 4])
        start = self.rng.randrange(count) if self.chance(0.3) else count
        stop = self.rng.randint(min(start + 1, count), count)
        for number in range(count):
            if number == start:
                self.open_time_loop()
            self.line(f"T{number}", is_last=number == count - 1)
            if number == stop - 1:
                self.time = ()
        if self.chance(0.15):
            self.math_lines()
        kernel = self.kernel
        text = " ".join([kernel.compute, *(kernel.inputs | kernel.outputs).values()])
        text += " ".join(kernel.intermediates.values())
        kernel.sizes = {name: size for name, size in self.sizes.items() if name in text}
        return kernel

    def open_time_loop(self):
        self.sizes["S"], self.time = self.rng.choice([1, 2, 3, 3, 4]), (("t", "S"),)
        steps = self.rng.choice(["S", "S", "S - 1, -1, -1", "0, S, 2", "S // 2, S"])
        self.kernel.lines.append(f"for t in range({steps}):")

    def dimensions(self):
        names = self.rng.choices("MNKL", k=self.rng.choice([0, 1, 1, 1, 2, 2, 2, 2, 3, 3, 4]))
        while self.points(names) > MAX_POINTS // 2:
            names.pop()
        return tuple(names)

    def points(self, dimensions):
        return math.prod(max(1, self.sizes[name]) for name in dimensions)

    def declare(self, group, name, type, dimensions):
        group[name] = f"{type}[{', '.join(dimensions)}]" if dimensions else type
        self.kernel.declared[name] = (type, tuple(self.sizes[size] for size in dimensions))

    def line(self, name, is_last):
        kernel, type, dimensions = self.kernel, self.type(), self.dimensions()
        if self.unread and self.chance(0.5):
            dimensions = self.tensors[self.unread[-1]][1]
        is_output = is_last or self.chance(0.2)
        if self.chance(0.6 if self.time else 0.2):  # in place, or another line for one tensor
            known = [each for each in self.tensors if each in kernel.declared]
            known = [each for each in known if not (is_last and each in kernel.intermediates)]
            name = self.rng.choice(known) if known else self.new_input(type, dimensions)
            (type, dimensions), is_output = self.tensors[name], name not in kernel.intermediates
            self.unread.append(name)
        is_declared = is_output or name in kernel.declared or self.chance(0.35)
        indices = tuple(zip("ijhg", dimensions, strict=False))
        place = Place(indices + self.time, self.points(dimensions), self.rng.choice([1, 2, 2, 3]))
        if self.chance(0.3):
            value = self.reduction(type, place, cast=not is_declared)
        else:
            value = self.expression(self.type() if is_declared else type, place)
        target = subscript(name, [index for index, _ in indices])
        kernel.lines.append(f"{'    ' * len(self.time)}{target} = {value}")
        if is_declared:
            self.declare(
                kernel.outputs if is_output else kernel.intermediates, name, type, dimensions
            )
        self.tensors[name] = (type, dimensions)
        self.unread.append(name)

    def math_lines(self):
        """Math stands where its error cannot grow: alone, or among positive terms."""
        kernel, type = self.kernel, self.rng.choice(FLOATS)
        dimensions = self.dimensions() or ("N",)
        names = list("ijhg"[: len(dimensions)])
        place = Place(tuple(zip(names, dimensions, strict=True)), self.points(dimensions), 1)
        x, y, w = (subscript(name, names) for name in ("Arg", "Y", "W"))
        kernel.lines.append(f"{x} = {self.expression(type, place)}")
        self.declare(kernel.outputs, "Y", type, dimensions)
        if self.chance(0.6):
            forms = [f"{f}({x})" for f in ("exp", "log", "tanh", "erf", "sin", "cos")]
            powers = [f"{x} ** {exponent}" for exponent in (-2, -1, 5, 7, 1.5)]
            kernel.lines.append(f"{y} = {self.rng.choice(forms * 2 + powers)}")
            kernel.ulps["Y"] = 6
            return
        row = subscript("W", [*names[:-1], "k"])
        kernel.lines.append(f"{w} = exp(min(max({x}, -20), 20))")
        kernel.lines.append(f"{y} = {w} / sum({row} for k in range({dimensions[-1]}))")
        kernel.ulps |= {"W": 6, "Y": 14 + self.sizes[dimensions[-1]]}

    def expression(self, type, place):
        """Text whose value has exactly this type."""
        if place.depth <= 0 or self.chance(0.1):
            return self.read(type, place)
        forms = [self.binary] * 7 + [self.unary, self.mixed, self.select, self.guarded]
        forms += [self.part] * (type in FLOATS)
        return self.rng.choice(forms + [self.reduction] * 2)(type, place.deeper())

    def binary(self, type, place):
        if type == "bool":
            return f"bool({self.condition(place)})"
        a = self.expression(type, place)
        symbols = ["+", "+", "-", "*", "*", "min", "max"] * 2 + ["//", "%"]
        symbol = self.rng.choice(symbols + (["/"] if type in FLOATS else [*"&|^", "<<", ">>"]))
        b = self.number(type, place) if self.chance(0.3) else self.expression(type, place)
        return combine(symbol, *self.rng.sample([a, b], 2))

    def unary(self, type, place):
        forms = ["abs({})", f"{type}(not {{}})"]
        if type != "bool":
            forms += ["(-{})", "({} ** 2)", "({} ** 3)", "({} ** 1)"]
        if type in FLOATS:
            forms += ["floor({} / 2)", "ceil({})", "sqrt(abs({}))", "({} / 4)", "({} / 3)"]
        else:
            forms += ["(~{})"] + ["({} ** 7)"] * (type != "bool")
        return self.rng.choice(forms).format(self.expression(type, place))

    def part(self, type, place):
        """Of a complex number that is made from others."""
        z, w = (f"complex({self.expression(type, place)}, {self.read(type, place)})" for _ in "zw")
        forms = ["{z} * {w}", "conj({z}) - {w}", "{z} * 2j + 1", "{z} * {z} * conj({w})"]
        forms += ["-{z} if {z} != {w} else {w}", f"{{z}} if {self.condition(place)} else {{w}}"]
        return f"{self.rng.choice(['real', 'imag'])}({self.rng.choice(forms).format(z=z, w=w)})"

    def mixed(self, type, place):
        a, b = (self.expression(self.rng.choice(TYPES), place) for _ in range(2))
        if self.chance(0.2):
            b = self.rng.choice(["2", "0.5", "True", "sqrt(4)"])
        symbol = self.rng.choice(["+", "+", "*", "*", "/", "//", "%", "min", "max"])
        return f"{type}({combine(symbol, a, b)})"

    def select(self, type, place):
        a, b = self.expression(type, place), self.expression(type, place)
        if self.chance(0.2):
            return f"{type}({a} {self.rng.choice(['and', 'or'])} {b})"
        return f"({a} if {self.condition(place)} else {b})"

    def guarded(self, type, place):
        """A read that only its guard keeps inside."""
        plain = [pair for pair in place.indices if pair[0].isidentifier()]
        if not plain:
            return self.select(type, place)
        i, size = self.rng.choice(plain)
        moved, test = self.rng.choice(
            [
                (f"({i} - 1)", f"{i} > 0"),
                (f"({i} - 1)", f"{i} != 0"),
                (f"({i} + 2)", f"not {i} + 2 >= {size}"),
                (f"(2 * {i} - 3)", f"0 <= 2 * {i} - 3 < {size}"),
            ]
        )
        indices = tuple((moved, size) if index == i else (index, s) for index, s in place.indices)
        inside = self.expression(type, replace(place, indices=indices))
        return f"{type}({inside} if {test} else {'False' if type == 'bool' else 0})"

    def condition(self, place):
        symbol = self.rng.choice(["<", "<=", ">", ">=", "==", "!="])
        if place.depth > 0 and self.chance(0.25):
            a, b = self.condition(place.deeper()), self.condition(place.deeper())
            return self.rng.choice([f"({a} and {b})", f"({a} or {b})", f"(not {a})"])
        if place.indices and self.chance(0.3):
            return f"({self.affine(place)} {symbol} {self.affine(place)})"
        a, b = self.expression(self.type(), place), self.expression(self.type(), place)
        if self.chance(0.3):
            b = self.rng.choice(["0", "1", "-1", "0.5", "300", "-200", self.affine(place)])
        return f"(-2 <= {a} {symbol} {b})" if self.chance(0.1) else f"({a} {symbol} {b})"

    def reduction(self, type, place, cast=True):
        function = self.rng.choice(["sum"] * 7 + ["min", "max"] * 2 + ["prod", "argmin", "argmax"])
        may_be_empty, clauses, inner = function in ("sum", "prod"), [], place
        for _ in range(self.rng.choice([1, 1, 1, 2])):
            room = [s for s in self.sizes if inner.points * self.sizes[s] <= MAX_POINTS]
            if room := [size for size in room if self.sizes[size] or may_be_empty]:
                name, size = f"k{len(inner.indices)}", self.rng.choice(room)
                is_plain = bool(clauses) and function.startswith("arg")
                clauses.append(f"for {name} in {self.range(size, inner, may_be_empty, is_plain)}")
                points = inner.points * max(1, self.sizes[size])
                inner = Place((*inner.indices, (name, size)), points, inner.depth)
        if not clauses:
            return self.read(type, place)
        term_type = type if self.chance(0.8) else self.type()
        if self.chance(0.4):
            term = f"{self.read(term_type, inner)} * {self.read(term_type, inner)}"
        else:
            term = self.expression(term_type, inner.deeper())
        if may_be_empty and self.chance(0.08):
            clauses.append(f"if {self.condition(replace(inner, depth=0))}")
        text = f"{function}({term} {' '.join(clauses)})"
        return f"{type}({text})" if cast else text

    def range(self, size, place, may_be_empty, is_plain):
        """A range whose values stay below `size`."""
        forms = [f"range({size} - 1, -1, -1)", f"range(0, {size}, 2)"]
        forms += [f"range(1, {size})"] * may_be_empty
        alike = [i for i, bound in place.indices if bound == size and i.isidentifier()]
        if alike and not is_plain:
            i = self.rng.choice(alike)
            forms += [f"range({i} + 1)", f"range({i}, {size})", f"range({i}, {size}, 3)"]
            forms += [f"range(max({i} - 1, 0), min({i} + 2, {size}))"]
            forms += [f"range({i})"] * may_be_empty
        return self.rng.choice(forms) if self.chance(0.3) else f"range({size})"

    def number(self, type, place):
        """A Python number that leaves this type as it is."""
        if place.indices and self.chance(0.25):
            return self.rng.choice(place.indices)[0]
        numbers = ["1", "2", "3", "7", self.rng.choice("MNKL")]
        numbers += [] if type.startswith("u") else ["(-1)", "(-3)"]
        return self.rng.choice(numbers + ["0.5", "(-1.5)", "(3 / 4)"] * (type in FLOATS))

    def affine(self, place):
        terms = self.rng.sample(place.indices, min(len(place.indices), self.rng.choice([1, 1, 2])))
        scaled = [self.rng.choice(["", "", "", "2 * ", "-"]) + index for index, _ in terms]
        return " + ".join([*scaled, str(self.rng.randint(-3, 3))])

    def new_input(self, type, dimensions):
        name = f"X{len(self.kernel.inputs)}"
        self.tensors[name] = (type, dimensions)
        self.declare(self.kernel.inputs, name, type, dimensions)
        return name

    def read(self, type, place):
        if self.unread and self.chance(0.8):
            name = self.unread.pop()
        elif self.tensors and (self.chance(0.4) or len(self.kernel.inputs) > 5):
            name = self.rng.choice(list(self.tensors))
        else:
            sizes = [size for _, size in place.indices if self.chance(0.75)][:4]
            if self.chance(0.25):
                self.rng.shuffle(sizes)
            name = self.new_input(type if self.chance(0.8) else self.type(), tuple(sizes))
        found, dimensions = self.tensors[name]
        is_declared = name in self.kernel.declared
        is_empty = any(not self.sizes[size] for size in dimensions)
        unused = list(place.indices)
        indices = [self.index(size, place, unused) for size in dimensions]
        if None in indices and not is_declared:
            return f"{type}(1)"
        if dimensions and is_declared and None not in indices and self.chance(0.12):
            return f"{type}({self.gather(name, indices, place)})"
        if dimensions and is_declared and (None in indices or self.chance(0.15)):
            indices = [self.affine(place) if not i or self.chance(0.6) else i for i in indices]
            outside = self.rng.choice(["0", "1"] + ["-inf", "2.5"] * (found in FLOATS))
            name = f"pad({name}, {outside})" if is_empty or self.chance(0.6) else f"edge({name})"
        text = subscript(name, indices)
        return text if found == type else f"{type}({text})"

    def gather(self, name, indices, place):
        """A read at indices from data, most of which would be out of bounds."""
        type, dimensions = self.tensors[name]
        kind, tests = self.rng.choice(["test", "test", "wrap", "pad", "edge"]), []
        kind = kind if all(self.sizes[size] for size in dimensions) else "test"
        for dim in self.rng.choices(range(len(indices)), k=self.rng.choice([1, 1, 2])):
            index = self.read(self.rng.choice(INTEGERS), place)
            tests.append(f"0 <= {index} < {dimensions[dim]}")
            indices[dim] = f"{index} % {dimensions[dim]}" if kind == "wrap" else index
        read = subscript(
            {"pad": f"pad({name}, 1)", "edge": f"edge({name})"}.get(kind, name), indices
        )
        return f"{read} if {' and '.join(tests)} else {type}(0)" if kind == "test" else read

    def index(self, size, place, unused):
        """An index below `size`, if there is one."""
        extent = self.sizes[size]
        alike = [pair for pair in unused if pair[1] == size]
        fitting = alike or [pair for pair in place.indices if self.sizes[pair[1]] <= extent]
        if fitting and self.chance(0.9):
            pair = fitting[0] if self.chance(0.7) else self.rng.choice(fitting)
            if alike:
                unused.remove(pair)
            return self.rng.choice([pair[0]] * 10 + [f"{size} - 1 - {pair[0]}", f"{pair[0]} // 2"])
        if not extent:
            return None
        wrapped = [f"({self.affine(place)}) % {size}", f"({self.affine(place)}) // 3 % {size}"]
        clamped = f"min(abs({self.affine(place)}), {size} - 1)"
        return self.rng.choice([*wrapped, clamped, str(self.rng.randrange(extent))])


def subscript(name, indices):
    return f"{name}[{', '.join(indices)}]" if indices else name


def combine(symbol, a, b):
    return f"{symbol}({a}, {b})" if symbol in ("min", "max") else f"({a} {symbol} {b})"
