"""Time loops of stencils, rewritten to update fixed arrays in place, as a kernel's time loop does.

A loop that hands its arrays on from name to name is unrolled until they are back where they began.

    for t in range(T):                 for round in range(T // 2):
        new = np.empty(...)                b[...] = f(a)
        new[...] = f(u)         ->         a[...] = f(b)
        u = new                        (with `a` a copy of `u` before, and `u` itself after)
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace

from space.frontend.programs.code import (
    Allocate,
    Assign,
    Bind,
    Body,
    For,
    If,
    Memory,
    Overlap,
    Statement,
    Store,
    View,
    assigned,
    map_terms,
    names_in,
    operands,
    statements,
)
from space.frontend.terms.nodes import Position, Read, Term, map_reads, reads, substitute
from space.ir.index import Index, variable

LONGEST_ROUND = 4  # steps


class _Irregular(Exception):
    """The loop does more with its arrays than hand them on."""


@dataclass(frozen=True)
class Rounds:
    """Some of a loop's steps, a whole number of rounds of them."""

    steps: int  # in a round
    before: Body  # makes the arrays that outlive them
    nests: Body
    after: Body  # gives those their names
    differences: tuple[Index, ...]  # of extents. Where all are 0, they do what the steps would
    leaves_last: bool  # whether the last step has to run as written, to name what it makes

    @staticmethod
    def of(
        loop: For, first: Index, count: Index, named: Collection[Memory], used: Collection[object]
    ) -> Rounds | None:
        """`count` rounds from the step `first`.

        The arrays in `named` surely have a value before the loop. Those in `used` occur outside it.
        """
        try:
            rounds = _rounds(loop, first, count, named, used)
        except _Irregular:
            return None
        return rounds if _repeats_stencil(rounds.nests[-1]) else None


def _rounds(
    loop: For, first: Index, count: Index, named: Collection[Memory], used: Collection[object]
) -> Rounds:
    trial = _Step({})
    written = {x.target.tensor for x in statements(trial.run(loop.body)) if isinstance(x, Store)}
    heads = [memory for memory in trial.inherited if memory in trial.views]
    sources = {head: trial.views[head].memory for head in heads}
    made = {
        x.memory: x for x in loop.body if isinstance(x, Allocate) and x.memory in sources.values()
    }
    if (
        any(trial.views[head] != View.of(sources[head]) for head in heads)
        or len({*sources.values()}) < len(heads)
        or not {*sources.values()} <= {*heads, *made}
        or not {*heads} <= {*named}
        or names_in(*[term for x in made.values() for term in operands(x)]) & assigned([loop])
    ):
        raise _Irregular

    # A new array takes the place of the one that the step lets go. Those are not ours to write.
    places, copies = {head: head for head in heads}, Body()
    before, after, own = Body(), Body(), Body()
    for head in [head for head in heads if head not in sources.values()]:
        chain = [head]
        while sources[chain[-1]] not in made:
            chain.append(sources[chain[-1]])
        new = sources[chain[-1]]
        if written.intersection(chain):
            raise _Irregular
        for each in chain:
            places[each] = copy = replace(new, name=f"{each.name}_copy")
            before.append(Allocate(copy, made[new].carried))
            copies += _copy(each, copy, loop)
            after.append(Bind(each, View.of(copy)))
        places[new], sources[new] = replace(new, name=f"{new.name}_spare"), head
        own.append(Allocate(places[new], ()))

    name, now, bodies = f"{loop.name}_round", places, list[Body]()
    while not bodies or now != places:
        if len(bodies) == LONGEST_ROUND:
            raise _Irregular
        bodies.append(_Step({key: View.of(x) for key, x in now.items()}).run(loop.body))
        now = {key: now[sources[key]] for key in now}
    body = [
        _at_step(each, loop.name, first + variable(name) * len(bodies) + number)
        for number, one in enumerate(bodies)
        for each in one
    ]
    if loop.name in names_in(*[term for each in statements(body) for term in operands(each)]):
        raise _Irregular  # the ends of a loop or the shape of an array change with the step
    nests = [*own, *copies, For(name, Index(), count, body, loop.place)]
    leaves_last = any(memory in used for memory in trial.views if memory not in heads)
    differences = tuple([each for each in trial.differences if each != Index()])
    return Rounds(len(bodies), before, nests, after, differences, leaves_last)


@dataclass
class _Step:
    """Follows one step, in which no two of the arrays overlap."""

    views: dict[Memory, View]  # what each name stands for
    inherited: dict[Memory, None] = field(default_factory=dict)  # used before the step names them
    differences: dict[Index, None] = field(default_factory=dict)  # of extents taken to be equal
    flags: set[str] = field(default_factory=set)  # of overlaps

    def run(self, body: Body) -> Body:
        done = Body()
        for each in body:
            match each:
                case Bind(memory, view, ()) if len(view.shape) == len(memory.extents):
                    pairs = zip(view.shape, memory.extents, strict=True)
                    self.differences |= {one - other: None for one, other in pairs}
                    self.views[memory] = self._resolved(view)
                case Overlap(name, pairs):
                    for pair in pairs:
                        if len({self._resolved(view).memory for view in pair}) == 1:
                            raise _Irregular
                    self.flags.add(name)
                case If(Read(tensor), _, otherwise) if tensor.name in self.flags:
                    done += self.run(otherwise)
                case Allocate(memory) if memory in self.views:
                    pass
                case _ if any(isinstance(x, Bind | Overlap) for x in statements([each])):
                    raise _Irregular
                case _:
                    done.append(map_terms(each, lambda term: map_reads(term, self._moved)))
        return done

    def _resolved(self, view: View) -> View:
        if view.memory not in self.views:
            self.inherited[view.memory] = None
            return view
        return self.views[view.memory].through(view.subscripts, view.shape)

    def _moved(self, read: Read) -> Term:
        if not isinstance(read.tensor, Memory):
            return read
        return replace(self._resolved(View.of(read.tensor)).read(read.indices), weak=read.weak)


def _copy(source: Memory, target: Memory, loop: For) -> Body:
    names = [f"i#{target.name}{dim}" for dim in range(len(target.extents))]
    element = tuple([Position(variable(name)) for name in names])
    body: Body = [Store(Read(target, element), Read(source, element))]
    for name, extent in reversed(list(zip(names, target.extents, strict=True))):
        body = [For(name, Index(), extent, body, loop.place, "free")]
    return body


def _at_step(statement: Statement, name: str, step: Index) -> Statement:
    return map_terms(statement, lambda term: substitute(term, {name: Position(step)}))


def _repeats_stencil(loop: Statement) -> bool:
    """Whether each step reads neighbours in an array that it writes, and needs the step before."""
    assert isinstance(loop, For)
    stores = [each for each in statements(loop.body) if isinstance(each, Store)]
    own = {each.memory for each in statements(loop.body) if isinstance(each, Allocate)}
    written = {x.target.tensor for x in stores if loop.name not in names_in(x.target)}
    values = [
        (each.value, each) for each in statements(loop.body) if isinstance(each, Store | Assign)
    ]
    loads = {
        x for value, each in values for x in reads(value) if x != getattr(each, "target", None)
    }
    arrays = [x.tensor for x in loads if x.tensor in written]
    return len(arrays) > len({*arrays}) and not own.issuperset(arrays)
