"""Collects a function's stores while its syntax is walked."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import count, product
from typing import NoReturn

from space.analysis.inequalities import implies
from space.analysis.ranges import Ranges
from space.errors import InputError
from space.frontend.loops.projection import record_answer
from space.frontend.loops.scalars import cast
from space.frontend.loops.stores import Context, ForLoop, Local, RecordedStore, greatest
from space.frontend.terms.equations import SourceLine
from space.frontend.terms.gathers import Assertion
from space.frontend.terms.halves import rounded
from space.frontend.terms.nodes import (
    Op,
    Position,
    Read,
    Tensor,
    Term,
    affine,
    index_of,
    reads,
    size,
    walk,
)
from space.frontend.terms.operations import operation
from space.frontend.terms.promotion import number
from space.frontend.terms.sizes import Sizes
from space.ir.index import Index, variable
from space.ir.types import is_integer

MOST_STORES = 2000
MOST_STEPS = 50_000
LARGE_TERM = 1000  # nodes
SMALL_TERM = 32  # nodes, up to which a term of indices and arguments is repeated and not named


class Restart(Exception):
    """Something was learnt that changes how earlier statements are read."""


@dataclass
class Learnt:
    """What one reading of the function leaves for the next."""

    sizes: Sizes = field(default_factory=Sizes)
    counts: set[str] = field(default_factory=set)  # integer arguments that are sizes
    # For a loop and a variable that it carries, values of each type that the variable is given.
    carried: dict[tuple[str, str], list[Term]] = field(default_factory=dict)
    constants: set[str] = field(default_factory=set)  # integer arguments that Python computes with
    time_loop: str | None = None
    repeats_much: bool = False  # so operands that would be repeated are named


class Recorder:
    def __init__(self, learnt: Learnt, place: SourceLine) -> None:
        self.learnt, self.sizes, self.place = learnt, learnt.sizes, place
        self.sizes.place = lambda: self.place
        self.context = Context()
        self.stores: list[RecordedStore] = []
        self.integers: set[Tensor] = set()  # the arguments that could be sizes
        self.subscripts: list[tuple[Index, Index, Sequence[ForLoop]]] = []  # with their extents
        self.products: set[Term] = set()  # of integer arguments, which have to fit 64 bits
        self.assertions: list[Tensor] = []
        self.steps = 0
        self._loops, self._tensors = count(), count()
        self._intervals = Ranges()  # of the open loops, which settle most questions quickly

    def new_loop(self, name: str, start: Index, stop: Index) -> ForLoop:
        unique = f"{name}#{next(self._loops)}"
        return ForLoop(unique, start, stop, self.place, serial=unique == self.learnt.time_loop)

    @contextmanager
    def inside(self, *loops: ForLoop, tests: tuple[Term, ...] = ()) -> Iterator[None]:
        outer, intervals = self.context, self._intervals
        self.context = Context(outer.loops + loops, outer.tests + tests)
        for loop in loops:
            ends = map(self.sizes.concrete, (loop.start, loop.stop))
            self._intervals = self._intervals.within(loop.name, *ends)
        yield
        self.context, self._intervals = outer, intervals

    def local(
        self, name: str, type: str, shape: tuple[Index, ...] = (), final: bool = False
    ) -> Read:
        """A new tensor, at the indices of this iteration."""
        unique, extents = f"{name}#{next(self._tensors)}", tuple(map(Position, shape))
        tensor = Local(unique, type, extents, is_final=final, context=self.context)
        return Read.at(tensor, self.context.axes)

    def store(self, target: Read, value: Term) -> None:
        if len(self.stores) >= MOST_STORES:
            raise InputError(f"This unrolls to over {MOST_STORES} assignments. Use a plain loop.")
        value = cast(value, target.type)
        value = rounded(value) if target.tensor.shape else value
        self.stores.append(RecordedStore(target, value, self.context, self.place, len(self.stores)))

    def step(self, place: SourceLine) -> None:
        """Begin a statement. Helpers that call helpers, and early exits, multiply their number."""
        self.place, self.steps = place, self.steps + 1
        if self.steps > MOST_STEPS:
            raise InputError(f"This unrolls to over {MOST_STEPS} statements. Use a plain loop.")

    def operand(self, value: Term) -> Term:
        """`max`, `square` and others repeat an operand, so a nest of them doubles at each level."""
        if self.learnt.repeats_much:
            return self.name("operand", value) if size(value) > SMALL_TERM else value
        self.learnt.repeats_much = size(value) > LARGE_TERM
        if self.learnt.repeats_much:
            raise Restart
        return value

    def keep(self, name: str, value: Term) -> Term:
        """The value as it is now, whatever is stored later."""
        if isinstance(value, Read) and value.tensor.is_final:
            return value
        if isinstance(value, Op) and value.name == "boxed":
            return replace(value, args=(self.keep(name, value.args[0]),))
        tensors = [read.tensor for read in reads(value)]
        if all(each.is_final and each.is_input for each in tensors) and size(value) <= SMALL_TERM:
            return value
        return self.name(name, value)

    def name(self, name: str, value: Term) -> Read:
        target = self.local(name, value.type, final=True)
        self.store(target, value)
        return replace(target, weak=value.weak)

    def require_zero(self, failures: Term) -> None:
        """Add up a count wherever this statement runs, and assert that the total is 0."""
        here, time_loop = self.context, self.context.time_loop
        self.context = outermost = Context((time_loop,) if time_loop else ())
        total = self.local("outside", "int64")
        self.store(total, number(0))
        self.context = here
        self.store(total, operation("add", total, failures))
        self.context = outermost
        self.assertions.append(Assertion())
        self.store(Read(self.assertions[-1], ()), operation("eq", total, number(0)))
        self.context = here

    def is_data(self, term: Term) -> bool:
        """Whether it is an integer that depends on more than loops and integer arguments."""
        return is_integer(term.type) and any(r.tensor not in self.integers for r in reads(term))

    def proves(self, *conditions: Index) -> bool:
        """Whether they hold wherever this statement runs, at every size that is then admitted."""
        concrete, proofs = self.sizes.concrete, []
        for condition, case in product(conditions, self.context.cases):
            known = concrete(condition)
            if not (self._intervals.decide(known) or implies(map(concrete, case), known)):
                record_answer(self.sizes, (*case, -condition - 1), can_hold=True)
                return False
            proofs.append((*case, -condition - 1))
        for failure in proofs:
            record_answer(self.sizes, failure, can_hold=False)
        return True

    def index(self, term: Term) -> Index:
        if (index := index_of(term)) is not None:
            return index
        if not is_integer(term.type):
            raise InputError(f"An index, a size or a loop's end is an integer, not {term.type}.")
        self.make_sizes(term)
        if reads(term):
            raise InputError(
                "A size or the end of a loop or a slice depends on data here. "
                "Build it from loop variables, shapes and integer arguments."
            )
        for node in walk(term):
            if isinstance(node, Op) and node.name not in ("add", "sub", "select"):
                for arg in reversed(node.args):
                    if isinstance(arg, Position) and self.sizes.is_size(arg.index):
                        self._pin(arg.index)
        raise InputError(
            "An index or a loop's end is not affine here. Add loop variables times constants, "
            "and use min, max, and // or % by a constant."
        )

    def constant(self, index: Index) -> int:
        if not self.sizes.is_size(index):
            raise InputError(
                "A constant is needed here, and this changes with a loop. "
                "Unroll that loop with autotune.static(range(n))."
            )
        if index.terms:
            self._pin(index)
        return index.const

    def make_sizes(self, term: Term) -> None:
        """Read the function again with the term's integer arguments as sizes, if it has any."""
        if names := {read.tensor.name for read in reads(term) if read.tensor in self.integers}:
            self.learnt.counts |= names
            self.learnt.carried.clear()  # tests of them may now hide loops, which are numbered
            raise Restart

    def tie_sizes(self) -> bool:
        """Give dimensions the sizes of the loops that run along them. True if any has changed.

        In `for i in range(len(x)): y[i] = x[i]`, y gets the size of x if it is as long, and the
        formula then needs no test of where the loop ends.
        """
        sizes, before = self.sizes, len(self.sizes.solved)
        for extent, subscript, loops in dict.fromkeys(self.subscripts):
            name = affine(sizes.resolve(Position(extent))).name
            if name is None or "#" not in name or sizes.is_size(subscript):
                continue  # a parameter that is a size stays one
            reach = affine(sizes.resolve(Position(greatest(subscript, loops) + 1)))
            for other in (reach, *map(variable, sorted(reach.variables()))):
                if name not in other.variables() and not sizes.sign(Position(other - extent)):
                    sizes.solve(name, Position(other))
                    break
        return len(sizes.solved) > before

    def _pin(self, index: Index) -> NoReturn:
        self.sizes.pin(Position(index))
        raise Restart
