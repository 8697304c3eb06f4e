"""Where the marks of each plot go. The template draws them as SVG."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import ceil, floor, log10

WIDTH, HEIGHT = 520, 270
LEFT, RIGHT, TOP, BOTTOM = 58, WIDTH - 20, 12, HEIGHT - 42
ACROSS, UP = (LEFT, RIGHT), (BOTTOM, TOP)

Point = tuple[float, float]


@dataclass(frozen=True)
class PlotAxis:
    title: str
    ticks: Sequence[float]  # from one end to the other
    pixels: tuple[int, int]
    logarithmic: bool = False

    @staticmethod
    def from_zero(title: str, most: float, pixels: tuple[int, int]) -> "PlotAxis":
        unit = 10.0 ** floor(log10(most / 5))
        step = next(n * unit for n in (1, 2, 5, 10) if 6 * n * unit >= most)
        return PlotAxis(title, [n * step for n in range(ceil(most / step) + 1)], pixels)

    @staticmethod
    def in_decades(title: str, values: Sequence[float], pixels: tuple[int, int]) -> "PlotAxis":
        powers = range(floor(log10(min(values) / 1.5)), ceil(log10(max(values) * 1.5)) + 1)
        between = (1, 2, 5) if len(powers) <= 3 else (1,)
        ticks = [n * 10.0**power for power in powers[:-1] for n in between]
        return PlotAxis(title, [*ticks, 10.0 ** powers[-1]], pixels, logarithmic=True)

    def at(self, value: float) -> int:
        (start, end), low, high = self.pixels, self.ticks[0], self.ticks[-1]
        part = log10(value / low) / log10(high / low) if self.logarithmic else value / high
        return round(start + part * (end - start))


@dataclass(frozen=True)
class Mark:
    style: str  # a class of the page's style sheet
    legend: str
    path: str


@dataclass(frozen=True)
class Plot:
    x: PlotAxis
    y: PlotAxis
    marks: Sequence[Mark]


def progress_plot(speeds: Sequence[float | None]) -> Plot:
    """Each trial's speed, which is None for a failure, and the best so far."""
    passed = [(number, speed) for number, speed in enumerate(speeds, 1) if speed is not None]
    failed = [(number, 0) for number, speed in enumerate(speeds, 1) if speed is None]
    best = list(accumulate((speed or 0 for speed in speeds), max))
    x = PlotAxis.from_zero("trial", max(len(speeds), 5), ACROSS)
    y = PlotAxis.from_zero("GFLOPS", max(best, default=0) or 1, UP)
    stairs = [(n, speed) for n, speed in passed if speed == best[n - 1]]
    steps = "".join(f"H{x.at(n)}V{y.at(speed)}" for n, speed in stairs)
    line = f"{_dots(x, y, stairs[:1])}{steps}H{x.at(len(speeds))}" if stairs else ""
    marks = [
        Mark("dots passed", "passed", _dots(x, y, passed)),
        Mark("dots failed", "failed", _dots(x, y, failed)),
        Mark("line best", "best so far", line),
    ]
    return Plot(x, y, [mark for mark in marks if mark.path])


def roofline_plot(intensity: float, speeds: dict[str, float], roof: Point | None) -> Plot:
    """`speeds` are the default's and the winner's. `roof` is the GB/s and the GFLOPS at most."""
    across, up = [intensity], list(speeds.values())
    if roof:
        bandwidth, peak = roof
        across.append(peak / bandwidth)
        up += [peak, min(peak, intensity * bandwidth)]
    x = PlotAxis.in_decades("operations per byte", across, ACROSS)
    y = PlotAxis.in_decades("GFLOPS", up, UP)
    marks = [Mark(f"point {n}", n, _dots(x, y, [(intensity, s)])) for n, s in speeds.items()]
    if roof:
        start = max(x.ticks[0], y.ticks[0] / bandwidth)
        line = f"M{x.at(start)} {y.at(start * bandwidth)}L{x.at(peak / bandwidth)} {y.at(peak)}"
        legend = f"limits: {bandwidth:.3g} GB/s, {peak:.4g} GFLOPS"
        marks.insert(0, Mark("line roof", legend, f"{line}H{RIGHT}"))
    return Plot(x, y, marks)


def _dots(x: PlotAxis, y: PlotAxis, points: Iterable[Point]) -> str:
    """One path of empty lines with round ends, and each pixel once, keeps a large log quick."""
    return "".join(dict.fromkeys(f"M{x.at(across)} {y.at(up)}h0" for across, up in points))
