"""Whether a loop runs in vectors in the code that was made, and how, or why not."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from autotune.explain.evidence import CodeSite, instructions_of, optimized_of, remarks_of
from autotune.phrases import counted

# LLVM replaces these with scalar code where the CPU has no such instruction, or a slow one.
_INSTRUCTIONS = {"gathered": "gather", "scattered": "scatter", "masked": r"maskmov|\{%k\d|\bp\d"}
_EDGES = {"masked": "masked", "short": "with a shorter vector", "blended": "with a blend"}


@dataclass(frozen=True)
class Vectors:
    reason: str
    by: Literal["schedule", "llvm"] | None = None
    lanes: int = 1  # in one register
    interleaved: int = 1  # registers' worth in each turn
    masked: bool = False
    loads: Mapping[str, str] = field(default_factory=dict)  # the manner, by tensor
    stores: Mapping[str, str] = field(default_factory=dict)
    details: tuple[str, ...] = ()


def by_schedule(sites: list[CodeSite], machine_lanes: int) -> Vectors:
    """`sites` are those in the lanes of one vector loop, wherever it was emitted."""
    text = _text(sites)
    missing = {manner for manner, name in _INSTRUCTIONS.items() if not re.search(name, text)}
    most = max(site.note.active for site in sites)
    main = [site for site in sites if site.note.active == most]
    lanes = min(most, machine_lanes)
    loads, stores = _manners(main, "load", missing), _manners(main, "store", missing)
    details = [
        f"{title}: {', '.join(f'{tensor} {manner}' for tensor, manner in manners.items())}"
        for title, manners in (("loads", loads), ("stores", stores))
        if manners
    ]
    edges = [s for s in sites if s.note.tested or s.note.active < main[0].note.width]
    if edges:
        details.append(_edge(edges, missing))
    if re.search(r"^(i?div[bwlq]|[su]div\s+[wx]\d+,)\s", text, re.M):
        details.append("scalar: integer division runs lane by lane")
    bits = max([each.vector_bits for each in instructions_of(sites)], default=0)
    reason = counted(lanes, "lane") + (f" in {bits}-bit registers" if bits else "")
    masked = "masked" in {site.note.manner for site in sites} - missing
    return Vectors(
        reason, "schedule", lanes, -(-most // lanes), masked, loads, stores, tuple(details)
    )


def by_dot_product(sites: list[CodeSite], lanes: int) -> Vectors | None:
    """The short reduction loop inside the lanes in which `sites` are."""
    # The IR decides, since LLVM also uses pmaddwd as a plain multiplication.
    if not re.search(r"@llvm\.\S*(vpdp|pmadd|[su]dot)", optimized_of(sites)):
        return None
    found = re.search(r"vpdp\w+|v?pmaddwd|\b[su]dot\b", _text(sites))
    name = found[0] if found else "a dot product"
    return Vectors(f"summed inside each lane by {name}", "schedule", lanes)


def by_llvm(sites: list[CodeSite]) -> Vectors | None:
    """`sites` are a serial loop's."""
    remark = r"vectorization width: (?:vscale x )?(\d+), interleaved count: (\d+)"
    plans = [(int(width), int(count)) for width, count in re.findall(remark, remarks_of(sites))]
    if not plans:
        return None
    lanes, interleaved = max(plans)
    return Vectors(counted(lanes, "lane"), "llvm", lanes, interleaved)


def packed_by_llvm(sites: list[CodeSite]) -> Vectors | None:
    """Whether LLVM made vectors of the scalar copies of an unrolled body."""
    widths = re.findall(r"<(\d+) x ", optimized_of(sites))
    if not (widths and re.search("SLP vectorized|Vectorized horizontal", remarks_of(sites))):
        return None
    lanes = max(map(int, widths))
    return Vectors(f"{counted(lanes, 'lane')}, packed from its unrolled copies", "llvm", lanes)


def declined_by_llvm(sites: list[CodeSite], float_reduction: bool) -> str | None:
    """Why LLVM did not vectorize a serial loop, if it looked at it."""
    remarks = remarks_of(sites)
    if call := re.search(r"@llvm\.(memset|memcpy|memmove)", optimized_of(sites)):
        return f"LLVM made a {call[1]} of it"
    if said := re.search(r"loop not vectorized: ([^.;\n]+)|(the cost-model .*)", remarks):
        return f"LLVM says: {said[1] or said[2]}"
    if "loop not vectorized" not in remarks:
        return None
    return "LLVM may not reorder a float reduction" if float_reduction else "LLVM gives no reason"


def _text(sites: list[CodeSite]) -> str:
    return "\n".join(instruction.text for instruction in instructions_of(sites))


def _manners(sites: list[CodeSite], event: str, missing: set[str]) -> dict[str, str]:
    """Accumulators are left out: their stage says whether they are in memory at all."""
    found: dict[str, dict[str, None]] = {}
    for note in (site.note for site in sites):
        if note.event == event and not note.accumulates:
            manner = "contiguous" if note.manner in _EDGES else note.manner
            manner = "lane by lane" if note.manner in missing else manner
            found.setdefault(note.tensor, {})[manner] = None
    return {tensor: " and ".join(manners) for tensor, manners in found.items()}


def _edge(sites: list[CodeSite], missing: set[str]) -> str:
    notes = [site.note for site in sites]
    sizes = sorted({note.active for note in notes if not note.tested})
    lanes = f"{' or '.join(map(str, sizes))} elements" if sizes else "lanes picked at run time"
    ways = [
        "lane by lane" if manner in missing else way
        for manner, way in _EDGES.items()
        if any(note.manner == manner for note in notes)
    ]
    return f"edge: {lanes}, {' and '.join(ways) or 'with no mask'}"
