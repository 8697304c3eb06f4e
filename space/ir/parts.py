"""Parts: runs of a program's stages, each of which is a workload of its own."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace

from space.ir.expr import Load, map_loads, redirect
from space.ir.index import Atom, Index, of_atom
from space.ir.program import Program, Stage, Workload

# Steps look at all of a part's stages, and each one's buffer nests its loops deeper.
LONGEST_PART = 200
PART_HEADING = "# A part of a larger kernel."  # the first line of its formula


def length_of(stages: Iterable[Stage]) -> int:
    """Against `LONGEST_PART`. The stages that the front end adds for safety do not count."""
    return sum([stage.role not in ("check", "snapshot") for stage in stages])


class Slicer:
    """Cuts parts out of one workload, each in a time that follows the part's own length."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        stages = workload.program.stages
        self._last_read = {name: n for n, stage in enumerate(stages) for name in stage.reads}
        self._first_write = {stage.tensor: n for n, stage in reversed(list(enumerate(stages)))}
        self._inputs, self._outputs = set(workload.program.inputs), set(workload.program.outputs)

    def part(self, span: range) -> Workload:
        """The tensors that it shares with other stages, or with the caller, are its arguments."""
        workload, program = self.workload, self.workload.program
        stages = program.stages[span.start : span.stop]
        inputs, written = dict[str, None](), dict[str, None]()
        for stage in stages:
            has_value = stage.tensor in self._inputs or self._first_write[stage.tensor] < span.start
            kept = [stage.tensor] if stage.time and has_value else []  # by a loop of no steps
            inputs |= {name: None for name in (*stage.reads, *kept) if name not in written}
            written[stage.tensor] = None
        outputs = [
            name
            for name in written
            if name in inputs or name in self._outputs or self._last_read.get(name, 0) >= span.stop
        ]
        part = replace(
            program,
            tensors={name: program.tensors[name] for name in inputs | written},
            inputs=tuple([name for name in inputs if name not in program.derived]),
            outputs=tuple(outputs),
            stages=tuple(
                # A version that others read cannot be stored in the tensor's own buffer.
                replace(stage, version_of=None)
                if stage.version_of and (stage.tensor in outputs or stage.version_of not in written)
                else stage
                for stage in stages
            ),
            derived={name: program.derived[name] for name in inputs if name in program.derived},
        )
        arguments = [part.tensors[name] for name in part.arguments]
        layers = self.layers(span)
        return replace(
            workload,
            program=_of_layers(part, layers) if layers else part,
            strides={x.name: workload.strides_of(x)[x.name in layers :] for x in arguments},
            run_time_strides={
                each.name: workload.actual_strides_of(each)[each.name in layers :]
                for each in arguments
                if program.sizes
            },
        )

    def layers(self, span: range) -> dict[str, int]:
        """The constants of which a part reads only `W[n]`, each with its n.

        The part takes that layer as its argument, so it can equal the parts of other layers.
        """
        program = self.workload.program
        stages = program.stages[span.start : span.stop] if program.constants else ()
        reads = [load for stage in stages for each in stage.reads.values() for load in each]
        if any(load.indirect for load in reads):  # it is tuned on the caller's own indices
            return {}
        leading = defaultdict[str, set[Index | None]](set)
        for load in reads:
            if (tensor := program.tensors[load.tensor]).is_constant:
                is_stack = len(tensor.shape) > 1 + tensor.is_complex and not load.border
                leading[load.tensor].add(load.indices[0] if is_stack else None)
        return {
            name: index.const
            for name, (index, *others) in leading.items()
            if index is not None
            and not (others or index.terms)
            and 0 <= index.const < program.tensors[name].shape[0]
        }


def _of_layers(part: Program, layers: Collection[str]) -> Program:
    def within(load: Load) -> Load:
        return replace(load, indices=load.indices[1:]) if load.tensor in layers else load

    tensors = {
        name: replace(part.tensors[name], shape=part.tensors[name].shape[1:]) for name in layers
    }
    stages = [replace(stage, body=map_loads(stage.body, within)) for stage in part.stages]
    return replace(part, tensors={**part.tensors, **tensors}, stages=tuple(stages))


def anonymous(workload: Workload) -> Workload:
    """With numbers in place of the names of its tensors, its stages and its free strides."""
    program = workload.program
    names = {name: f"T{n}" for n, name in enumerate(program.tensors)}
    free = workload.parameters[len(program.sizes) :]
    strides: dict[Atom, Index] = {
        size: of_atom(size._replace(name=f"stride{n}")) for n, size in enumerate(free)
    }

    def renamed(number: int, stage: Stage) -> Stage:
        return replace(
            stage,
            name=f"S{number}",
            tensor=names[stage.tensor],
            body=redirect(stage.body, names),
            line=stage.line if stage.role == "check" else 0,  # which its code reports
            version_of=stage.version_of and names[stage.version_of],
        )

    program = replace(
        program,
        tensors={names[old]: replace(t, name=names[old]) for old, t in program.tensors.items()},
        inputs=tuple([names[name] for name in program.inputs]),
        outputs=tuple([names[name] for name in program.outputs]),
        stages=tuple([renamed(*each) for each in enumerate(program.stages)]),
        derived={names[name]: value for name, value in program.derived.items()},
    )
    return replace(
        workload,
        program=program,
        strides={names[name]: each for name, each in workload.strides.items()},
        run_time_strides={
            names[name]: tuple([stride.replaced(strides) for stride in each])
            for name, each in workload.run_time_strides.items()
        },
    )


def form_of(part: Workload) -> str:
    """Equal for parts that one piece of machine code can run. As text, it tells 0.0 from -0.0."""
    return repr(replace(anonymous(part), sizes={}, kept_exact={}))
