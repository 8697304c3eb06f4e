"""Loads and stores. The pattern of the lanes' addresses picks the instructions."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from autotune.compiler.llvm.builder import I32, POINTER, Type, Value, const
from autotune.compiler.llvm.notes import note
from autotune.compiler.llvm.prefixes import load_prefix, store_prefix
from autotune.compiler.llvm.rows import RowAddress, row_address, row_in_lane
from autotune.compiler.llvm.scope import Scope
from autotune.compiler.llvm.shuffles import concatenate, transposed_column
from space.cpu import CACHE_LINE, Cpu
from space.ir.expr import Load
from space.ir.index import Index, constant, minimum, variable
from space.ir.loops import INTERLEAVED, Buffer
from space.ir.types import TYPES, size_of

# Bytes after each local buffer, so that its last vector can be read whole.
SLACK = INTERLEAVED * CACHE_LINE
MOST_RUNS = 4  # contiguous loads that are still cheaper than a gather
BLOCK = 16  # bytes that every target shuffles cheaply


@dataclass
class Memory:
    """One buffer, as one function sees it."""

    cpu: Cpu
    buffer: Buffer
    pointer: Value
    local: bool = False
    private: bool = False  # no other thread can be writing it
    loaded: dict[tuple[object, ...], Value] = field(default_factory=dict)  # valid until a store
    origin: Index = field(default_factory=Index)  # of the one row that `buffer` stands for, if so

    def load(self, at: Scope, indices: tuple[Index, ...], dtype: str) -> Value:
        """A scalar if all lanes read one element. A wider `dtype` reads several as one."""
        element, in_row = TYPES[dtype].stored, self._row_address(at, indices)
        if in_row and not at.varies(in_row.start):
            value = self._row(in_row)._load(at, in_row.within, element)
        elif in_row and not at.varies(in_row.within):
            value = self._down_rows(at, in_row, element)
        else:
            value = self._load(at, self.buffer.address(indices), element)
        return at.b.compare("ne", value, 0) if dtype == "bool" else value

    def gather(self, at: Scope, load: Load, data: Mapping[int, Value]) -> Value:
        """A load with indices from data. Those that all lanes share are like loop variables."""
        subscripts, atoms, values = list(load.indices), dict(at.ranges.atoms), dict(at.variables)
        for (dim, value), atom in zip(data.items(), load.indirect, strict=True):
            subscripts[dim] += variable(value.text) - Index(((atom, 1),))
            atoms[value.text], values[value.text] = (0, at.ranges.bounds(atom.last)[1]), value
        indices = tuple(subscripts)
        at = replace(at, variables=values, ranges=replace(at.ranges, atoms=atoms))
        if all(value.type.lanes == 1 for value in data.values()):
            return self.load(at, indices, load.type)
        value = self._gathered(at, self.buffer.address(indices), TYPES[load.type].stored)
        return at.b.compare("ne", value, 0) if load.type == "bool" else value

    def _row_address(self, at: Scope, indices: tuple[Index, ...]) -> RowAddress | None:
        """With run-time strides, only a row that some lane surely uses is known to exist."""
        is_known = self.buffer.actual and (at.count or not at.mask)
        return row_address(self.buffer, indices) if is_known else None

    def _row(self, in_row: RowAddress) -> Memory:
        return replace(self, buffer=in_row.row, origin=in_row.start)

    def _down_rows(self, at: Scope, in_row: RowAddress, element: str) -> Value:
        """One element from each of several rows. An idle lane takes a row that is in use."""
        size = Type(element).bits // 8
        lanes = [n if n in at.active else at.active[0] for n in range(at.width)]
        picks = [
            minimum(constant(n), at.count - 1) if at.count and n else constant(n) for n in lanes
        ]
        rows = [
            self._row(in_row._replace(start=row_in_lane(in_row.start, at.lane, pick)))
            for pick in picks
        ]
        count = BLOCK // size
        column = in_row.within.const // size % count
        block = in_row.within - column * size
        if at.width % count == 0 and rows[0]._holds(at, block, BLOCK):
            self._loading(at, "transposed")
            return transposed_column(
                at.b, [row._read(at, block, Type(element, count)) for row in rows], column
            )
        self._loading(at, "lane by lane")
        value = const(at.vector(element), 0)
        for lane in at.active:
            value = at.b.insert(value, rows[lane]._read(at, in_row.within, Type(element)), lane)
        return value

    def _load(self, at: Scope, address: Index, element: str) -> Value:
        size = Type(element).bits // 8
        if not at.varies(address):
            self._loading(at, "broadcast")
            if at.mask is None or at.count or self._holds(at, address, size):
                return self._read(at, address, Type(element))
            return self._if_any_lane(at, address, Type(element))
        if pattern := at.pattern(address):
            base, offsets = pattern
            if _contiguous(at, offsets, size):
                first = at.active[0]
                return self._consecutive(at, base + (offsets[first] - first * size), element)
            if value := self._rearranged(at, base, offsets, element):
                return value
        return self._gathered(at, address, element)

    def _if_any_lane(self, at: Scope, address: Index, type: Type) -> Value:
        """One element for all lanes, which is known to exist only if some lane is in use."""
        b, load = at.b, f"load {type}, {self.pointer_to(at, address)}, align 1"
        is_used = b.compare("ne", b.bitcast(at.flags(), Type(f"i{at.width}")), 0)
        value = b.branch(is_used, lambda: b.effect(type, load), lambda: const(type, 0))
        assert value is not None
        return value

    def _gathered(self, at: Scope, address: Index, element: str) -> Value:
        self._loading(at, "gathered")
        name = f"llvm.masked.gather.{at.vector(element).suffix}.{at.vector('ptr').suffix}"
        return self._masked_read(at, name, self._pointers(at, address), element)

    def _consecutive(self, at: Scope, base: Index, element: str) -> Value:
        type, size = at.vector(element), Type(element).bits // 8
        leading = (at.mask is None or at.count) and at.active[0] == 0
        if at.full or (leading and self.local) or self._holds(at, base, size * at.width):
            self._loading(at, "contiguous")
            return (at.shifts and self._shifted(at, base, type)) or self._read(at, base, type)
        if self._is_prefix(at) and not self._has_masks(size, storing=False):
            self._loading(at, "short")
            part = self._read(at, base, Type(element, len(at.active)))
            return at.b.shuffle(part, None, [min(n, len(at.active)) for n in range(at.width)])
        if at.count and not self._has_masks(size, storing=False):
            self._loading(at, "short")
            return self._first_lanes(
                base,
                type,
                at,
                lambda: load_prefix(at.b, self.pointer_to(at, base), type, *_count(at)),
            )
        self._loading(at, "masked")
        name = f"llvm.masked.load.{type.suffix}.p0"
        return self._first_lanes(
            base, type, at, lambda: self._masked_read(at, name, self.pointer_to(at, base), element)
        )

    def _shifted(self, at: Scope, base: Index, type: Type) -> Value | None:
        """From an overlapping vector that is loaded already, and the few elements that it lacks."""
        size, lanes, key = type.bits // 8, type.lanes, (self.origin, base, type)
        if size * lanes != CACHE_LINE or size < 4 or key in self.loaded:
            return None
        for distance in sorted(range(-BLOCK // size, BLOCK // size + 1), key=abs):
            if near := self.loaded.get((self.origin, base + distance * size, type)):
                count = 1 << (abs(distance) - 1).bit_length()
                first = 0 if distance > 0 else lanes - count
                rest = self._read(at, base + first * size, Type(type.element, count))
                rest = at.b.shuffle(rest, None, [n % count for n in range(lanes)])
                picks = [
                    n - distance if 0 <= n - distance < lanes else lanes + n for n in range(lanes)
                ]
                return at.b.shuffle(near, rest, picks)
        return None

    def _first_lanes(self, base: Index, type: Type, at: Scope, read: Callable[[], Value]) -> Value:
        """The rows of a tile at a run-time edge read the same first lanes."""
        if not at.count:
            return read()
        if (key := (self.origin, base, type, at.count)) not in self.loaded:
            self.loaded[key] = read()
        return self.loaded[key]

    def _rearranged(self, at: Scope, base: Index, offsets: list[int], element: str) -> Value | None:
        """Lanes at constant distances, from whole loads and shuffles, if those stay in bounds."""
        size = Type(element).bits // 8
        wanted = [offsets[n if n in at.active else at.active[0]] for n in range(at.width)]
        if any(offset % size for offset in wanted):
            return None
        runs: list[list[int]] = []
        for offset in sorted(set(wanted)):
            if runs and offset < runs[-1][0] + at.width * size:
                runs[-1].append(offset)
            else:
                runs.append([offset])
        if len(runs) <= min(MOST_RUNS, len(set(wanted)) // 2):
            longest = max([run[-1] - run[0] for run in runs]) // size + 1
            length = 1 << (longest - 1).bit_length()
            starts = [run[0] for run in runs[:-1]] + [runs[-1][-1] - (length - 1) * size]
            if self._holds(at, base + runs[-1][0], length * size):
                starts[-1] = runs[-1][0]
            if all(self._holds(at, base + start, length * size) for start in starts):
                self._loading(at, "shuffled")
                # LLVM 22 may never finish with repeated bytes of a 64-byte vector that it computed.
                opaque = size == 1 and at.width >= CACHE_LINE and len(set(wanted)) < at.width
                parts = [self._read(at, base + n, Type(element, length), opaque) for n in starts]
                places = {
                    offset: number * length + (offset - start) // size
                    for number, (start, run) in enumerate(zip(starts, runs, strict=True))
                    for offset in run
                }
                return at.b.shuffle(concatenate(at.b, parts), None, [places[o] for o in wanted])
        return self._column(at, base, wanted, element)

    def _column(self, at: Scope, base: Index, offsets: list[int], element: str) -> Value | None:
        """One element from each of several rows. Neighbouring columns share the shuffles."""
        size = Type(element).bits // 8
        count = BLOCK // size
        usual = self._column_number(base, size, count)
        # A block that could end past the buffer starts earlier, as in the last row of 3 elements.
        for column in range(usual, min(usual + 2, count)) if at.width % count == 0 else ():
            rows = [base + (offset - column * size) for offset in offsets]
            ends = (min(rows, key=lambda row: row.const), max(rows, key=lambda row: row.const))
            if all(self._holds(at, row, BLOCK) for row in ends):
                self._loading(at, "transposed")
                blocks = [self._read(at, row, Type(element, count)) for row in rows]
                return transposed_column(at.b, blocks, column)
        if at.mask is not None:
            return None
        self._loading(at, "lane by lane")
        value = const(at.vector(element), 0)
        for lane in at.active:
            value = at.b.insert(value, self._read(at, base + offsets[lane], Type(element)), lane)
        return value

    def _column_number(self, address: Index, size: int, count: int) -> int:
        offset = address.const
        for stride in sorted(self.buffer.strides, reverse=True):
            if stride > 1:
                offset %= stride * size_of(self.buffer.type)
        return offset // size % count

    def store(self, at: Scope, indices: tuple[Index, ...], value: Value, stream: bool) -> None:
        in_row = self._row_address(at, indices)
        if in_row and not at.varies(in_row.start):
            self._row(in_row)._store(at, in_row.within, value, stream)
        else:
            self._store(at, self.buffer.address(indices), value, stream)

    def _store(self, at: Scope, address: Index, value: Value, stream: bool) -> None:
        b = at.b
        if value.type.element == "i1":
            value = b.convert("zext", value, "i8")
        value, size = b.splat(value, at.width), value.type.bits // 8
        pattern = at.pattern(address) if at.lane else (address, [0])
        if pattern and _contiguous(at, pattern[1], size):
            first = at.active[0]
            self._store_run(at, pattern[0] + (pattern[1][first] - first * size), value, stream)
        elif pattern and at.mask is None:
            self._storing(at, "lane by lane")
            for lane in at.active:
                self._write(at, pattern[0] + pattern[1][lane], b.extract(value, lane))
        elif self.buffer.actual and at.mask is None:
            self._storing(at, "lane by lane")
            for lane in at.active:
                self._write(
                    at, address.substitute({at.lane: constant(lane)}), b.extract(value, lane)
                )
        else:
            self._storing(at, "scattered")
            name = f"llvm.masked.scatter.{value.type.suffix}.{at.vector('ptr').suffix}"
            b.do(b.declare(name, "void", (value, self._pointers(at, address), at.flags())))
        self.loaded.clear()

    def _store_run(self, at: Scope, base: Index, value: Value, stream: bool) -> None:
        b, size = at.b, value.type.bits // 8
        spare = self.buffer.padded and self._is_prefix(at) and len(at.active) == at.extent
        spare = spare or (self.buffer.padded and at.count is not None)
        if stream and at.full and size * at.width >= BLOCK:
            self._storing(at, "streamed")
            self._stream(at, base, value)
        elif at.full or spare:
            self._storing(at, "contiguous")
            self._write(at, base, value)
        elif self.private and (
            ((at.mask is None or at.count) and at.active[0] == 0)
            # A masked store would keep a whole tile of accumulators out of the registers.
            or (self.buffer.accumulates and self._holds(at, base, size * at.width))
        ):
            self._storing(at, "blended")
            old = self._read(at, base, value.type)
            self._write(at, base, b.select(at.flags(), value, old))
        elif self._is_prefix(at) and not self._has_masks(size, storing=True):
            self._storing(at, "short")
            self._write(at, base, b.shuffle(value, None, at.active))
        elif at.count and not self._has_masks(size, storing=True):
            self._storing(at, "short")
            count, may_fill = _count(at)
            store_prefix(b, self.pointer_to(at, base), value, count, may_fill)
        else:
            self._storing(at, "masked")
            name = f"llvm.masked.store.{value.type.suffix}.p0"
            b.do(b.declare(name, "void", (value, self.pointer_to(at, base), at.flags())))

    def _stream(self, at: Scope, address: Index, value: Value) -> None:
        """Non-temporal stores need aligned addresses, and only the run can tell."""
        b, pointer = at.b, self.pointer_to(at, address)
        skew = b.binary("and", b.convert("ptrtoint", pointer, "i64"), BLOCK - 1)
        b.branch(
            b.compare("eq", skew, 0),
            lambda: b.do(f"store {value}, {pointer}, align {BLOCK}, !nontemporal !{{i32 1}}"),
            lambda: self._write(at, address, value),
        )

    def misalignment(self, at: Scope, indices: tuple[Index, ...], period: int) -> Value:
        address = at.b.convert("ptrtoint", self.pointer_to(at, self.buffer.address(indices)), "i64")
        elements = at.b.binary("udiv", address, size_of(self.buffer.type))
        return at.b.binary("and", elements, period - 1)

    def prefetch(self, at: Scope, indices: tuple[Index, ...], is_far: bool) -> None:
        if in_row := row_address(self.buffer, indices):
            pointer = self._row(in_row).pointer_to(at, in_row.within)
        else:
            pointer = self.pointer_to(at, self.buffer.address(indices))
        hints = [
            const(I32, n) for n in (0, 2 if is_far else 3, 1)
        ]  # for reading, how near, of data
        at.b.do(at.b.declare("llvm.prefetch.p0", "void", (pointer, *hints)))

    def pointer_to(self, at: Scope, address: Index) -> Value:
        """The constant is added last, so that an unrolled tile shares one pointer."""
        pointer = self.pointer
        for terms in filter(None, [self.origin.terms, address.terms]):
            offset = at.index(Index(terms))
            pointer = at.b.pure(POINTER, f"getelementptr i8, ptr {pointer.text}, i64 {offset.text}")
        if last := self.origin.const + address.const:
            pointer = at.b.pure(POINTER, f"getelementptr i8, ptr {pointer.text}, i64 {last}")
        return pointer

    def _pointers(self, at: Scope, address: Index) -> Value:
        offsets = at.b.splat(at.index(self.origin + address), at.width)
        return at.b.pure(at.vector("ptr"), f"getelementptr i8, {self.pointer}, {offsets}")

    def _read(self, at: Scope, address: Index, type: Type, opaque: bool = False) -> Value:
        """An `opaque` load is not replaced by the value that was stored."""
        if (key := (self.origin, address, type)) not in self.loaded or opaque:
            load = f"load {'volatile ' * opaque}{type}, {self.pointer_to(at, address)}, align 1"
            self.loaded[key] = at.b.effect(type, load)
        return self.loaded[key]

    def _masked_read(self, at: Scope, name: str, pointer: Value, element: str) -> Value:
        type = at.vector(element)
        value = at.b.effect(type, at.b.declare(name, type, (pointer, at.flags(), const(type, 0))))
        if self.cpu.vector_bytes == 64 and "gather" not in name:
            # With AVX-512, LLVM 22 folds a masked load into its only user, and may then unfold it
            # with no mask, which reads past the array. So it gets a second user.
            at.b.declarations["llvm.fake.use"] = "declare void @llvm.fake.use(...)"
            at.b.do(f"call void (...) @llvm.fake.use({value})")
        return value

    def _write(self, at: Scope, address: Index, value: Value) -> None:
        at.b.do(f"store {value}, {self.pointer_to(at, address)}, align 1")

    def _loading(self, at: Scope, manner: str) -> None:
        note(at, "load", self.buffer, manner)

    def _storing(self, at: Scope, manner: str) -> None:
        note(at, "store", self.buffer, manner)

    def _holds(self, at: Scope, address: Index, size: int) -> bool:
        """Whether these bytes always lie within the buffer, so that reading them is harmless."""
        slack = SLACK if self.local else 0
        if not self.buffer.actual:
            (low, high), (start, end) = at.ranges.bounds(address), self.buffer.span
            return start <= low and high + size <= end + slack
        dims, strides = self.buffer.actual
        if any(stride.terms for stride in strides):
            return False
        item = size_of(self.buffer.type)
        first, last = Index(), Index()  # the lowest and the highest element's offsets
        for dim, stride in zip(dims, strides, strict=True):
            first += (dim - 1) * (min(stride.const, 0) * item)
            last += (dim - 1) * (max(stride.const, 0) * item)
        sides = [address - first, last + (item + slack - size) - address]
        return all(map(at.ranges.decide, [*sides, *[dim - 1 for dim in dims]]))

    def _is_prefix(self, at: Scope) -> bool:
        return at.mask is None and at.active[-1] == len(at.active) - 1

    def _has_masks(self, size: int, storing: bool) -> bool:
        """AVX2 has masked stores too, but AMD's take some forty micro-operations each."""
        width = self.cpu.vector_bytes
        return width == 64 or (width == 32 and size >= 4 and not storing)


def _contiguous(at: Scope, offsets: list[int], size: int) -> bool:
    return len({offsets[lane] - lane * size for lane in at.active}) == 1


def _count(at: Scope) -> tuple[Value, bool]:
    """How many lanes are in use at a run-time edge, and whether that can be all."""
    assert at.count
    return at.index(at.count), not at.ranges.decide(-at.count + (at.width - 1))
