"""Parts: runs of a program's stages, each of which is a workload of its own."""

from collections.abc import Iterable
from dataclasses import replace

from space.ir.expr import redirect
from space.ir.index import Atom, Index, of_atom
from space.ir.program import Stage, Workload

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
        return replace(
            workload,
            program=part,
            strides={each.name: workload.strides_of(each) for each in arguments},
            run_time_strides={
                each.name: workload.actual_strides_of(each) for each in arguments if program.sizes
            },
        )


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
