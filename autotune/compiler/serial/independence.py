"""Whether threads may share the iterations of a loop of serial code.

They may if each iteration has variables and scratch arrays of its own, apart from reductions, and
keeps to its own index along one axis of every other array that the loop writes.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from autotune.compiler.serial.sums import folded_by
from space.frontend.programs import code
from space.frontend.programs.code import Body, Exit, For, Memory, Statement, View, statements
from space.frontend.programs.lanes import keeps_to_its_own
from space.frontend.programs.translate import SerialProgram
from space.frontend.terms.nodes import Read, reads

Name = str | Memory  # of a variable. That of a memory holds an address and strides


@dataclass(frozen=True)
class Independence:
    private: set[Name]
    reductions: dict[Read, str]  # each variable, and its operation
    pairs: Sequence[tuple[View, View]]  # which must not overlap


class Independences:
    def __init__(self, program: SerialProgram) -> None:
        every = list(statements(program.body))
        self._uses = _count_uses(every)
        self._loops = [each for each in every if isinstance(each, For)]
        views = [each.value for each in program.inputs if isinstance(each.value, View)]
        self._inputs = frozenset[int]().union(*[view.memory.roots for view in views])

    def of(self, loop: For) -> Independence | None:
        inner = list(statements(loop.body))
        labels = {each.label for each in inner if isinstance(each, code.Block)}
        if any(isinstance(each, code.Jump) and each.label not in labels for each in inner):
            return None
        exits = list(filter(None, map(code.exit_of, inner)))
        if any(not x.fails or any(isinstance(v, View) for v in x.values) for x in exits):
            return None
        changed = {name for each in inner if (name := _defined(each))}
        carried = changed & _exposed(loop.body)
        reductions = [folded_by(name, inner) if isinstance(name, str) else None for name in carried]
        # A loop that has a fast path stands twice.
        inside = _count_uses(statements([x for x in self._loops if x.name == loop.name]))
        private = changed - carried | {loop.name}
        if None in reductions or any(self._uses[name] > inside[name] for name in private):
            return None
        scratch = [each.memory.roots for each in inner if isinstance(each, code.Allocate)]
        own = frozenset[int]().union(*scratch)
        targets = [each.target for each in inner if isinstance(each, code.Store)]
        targets = [x for x in targets if not (x.tensor in private and _memory(x).roots <= own)]
        # After an error, the caller could see what later iterations have written.
        if exits and loop.source != "prange" and any(map(self._is_input, targets)):
            return None
        pairs = self._pairs(loop, targets, private)
        found = sorted(filter(None, reductions), key=lambda each: each[0].tensor.name)
        return None if pairs is None else Independence(private, dict(found), pairs)

    def _is_input(self, read: Read) -> bool:
        return bool(_memory(read).roots & self._inputs)

    def _pairs(
        self, loop: For, targets: Sequence[Read], private: set[Name]
    ) -> list[tuple[View, View]] | None:
        touched, pairs = code.accesses(loop.body), list[tuple[View, View]]()
        for memory, target in {_memory(each): each for each in targets}.items():
            others = dict.fromkeys(_memory(x) for x in touched if code.may_alias(x, target))
            # Two rows of an argument with strides of its own could be the same memory.
            if private & {*others} or (memory.layout != "dense" and self._is_input(target)):
                return None
            if not keeps_to_its_own(loop, target, [x for x in touched if x.tensor is memory]):
                return None
            pairs += [(View.of(memory), View.of(each)) for each in others if each is not memory]
        return pairs


def _memory(read: Read) -> Memory:
    assert isinstance(read.tensor, Memory)
    return read.tensor


def _defined(statement: Statement) -> Name | None:
    if isinstance(statement, code.Allocate | code.Bind):
        return statement.memory
    return getattr(statement, "name", None)


def _used(statement: Statement) -> set[Name]:
    terms = code.all_operands(statement)
    memories = {x.tensor for term in terms for x in reads(term) if isinstance(x.tensor, Memory)}
    match statement:
        case code.Allocate(memory, keeps=False):
            memories.remove(memory)
        case code.Bind(memory, view) if view.memory is not memory:
            memories.remove(memory)
    return {*code.names_in(*terms), *memories}


def _count_uses(every: Iterable[Statement]) -> Counter[Name]:
    return Counter(name for each in every for name in _used(each))


def _exposed(body: Body) -> set[Name]:
    """The variables that some path may read before it assigns them."""
    found, arrivals = set[Name](), dict[str, list[set[Name] | None]]()

    def meet(*paths: set[Name] | None) -> set[Name] | None:
        live = [each for each in paths if each is not None]
        return set.intersection(*live) if live else None

    def after(body: Body, known: set[Name] | None) -> set[Name] | None:
        """What is surely assigned at its end, or None if no path gets there."""
        for each in body:
            if known is None:
                break
            found.update(_used(each) - known)
            match each:
                case code.If(_, then, otherwise):
                    known = meet(after(then, known), after(otherwise, known))
                case For(name, body=inner):
                    after(inner, known | {name})
                case code.Region(inner):
                    known = after(inner, known)
                case code.Block(label, inner):
                    known = meet(after(inner, known), *arrivals.pop(label, ()))
                case code.Repeat(inner):
                    after(inner, known)
                    known = None
                case code.Jump(label):
                    arrivals.setdefault(label, []).append(known)
                    known = None
                case Exit():
                    known = None
                case _ if defined := _defined(each):
                    known = known | {defined}
        return known

    after(body, set())
    return found
