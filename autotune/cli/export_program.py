"""`autotune export` for a function that is compiled whole."""

from array import array

from autotune.explain.subject import Subject
from autotune.export.program import RegionCall, program_object
from autotune.export.program_header import CSignature, program_header
from autotune.python.compiled import Compiled
from autotune.python.guards import Arguments
from autotune.python.regions import RegionKernel
from autotune.runtime.planner import Planner
from space.cpu import Cpu


def exported(name: str, whole: Compiled, example: Arguments, cpu: Cpu) -> tuple[bytes, str]:
    """The object file and the header. A run on copies of the example finds its regions."""
    whole.prepare(example).regions.knows_constants = False
    version = whole.rehearse(example)
    signature, sites = CSignature.of(version.program), []
    for (number, key), region in version.regions.made.items():
        if isinstance(region, RegionKernel):
            sites.append(_site(number, key, region, cpu))
    header = program_header(name, whole.name, whole.origin.text, signature, cpu)
    return program_object(name, signature, sites, cpu), header


def _site(number: int, key: bytes, region: RegionKernel, cpu: Cpu) -> RegionCall:
    """With exact code, whatever the sizes that this process has seen."""
    kernel = region.kernel
    planner = Planner(kernel.source.definition, cpu, kernel.db, kernel.threads, None, False)
    subject = Subject.of(kernel.source, planner.variant(kernel.workload(*region.inputs)))
    return RegionCall(number, array("q", key), subject, [n for n, _ in region.arguments if n >= 0])
