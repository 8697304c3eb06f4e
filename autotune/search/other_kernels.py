"""What the log's trials of other kernels say about the features of a schedule on this machine."""

import json
import time
from functools import lru_cache

from autotune.compiler.compile import COMPILER_VERSION
from autotune.log import reader
from autotune.log.rows import WorkloadKey
from autotune.measure.outcome import attempt
from autotune.runtime.kernel_file import KernelFile
from autotune.search.encoding import Floats
from autotune.search.history import telling
from autotune.search.job import Job
from autotune.search.pool import Candidate, Times
from autotune.search.prior import fit_effects
from space.cpu import Cpu
from space.frontend.formula.definition import Definition
from space.ir.program import Workload
from space.rules.analysis import Analysis
from space.rules.features import analyse

# The log holds no features, so each trial costs an analysis. These bound the cost.
KERNELS = 8
FEWEST_TRIALS, MOST_TRIALS = 12, 24  # of each
LONGEST_DEFINITION = 4000  # characters
ANALYSING_S = 0.25  # of this thread's time. Later runs of the process reuse what it has done.


def logged_effects(job: Job) -> Floats | None:
    """Each feature's effect on the merit, if the log has kernels to learn it from."""
    end, workloads = time.thread_time() + ANALYSING_S, []
    others = reader.other_kernels(
        job.db, job.key, job.workload.operations, COMPILER_VERSION, FEWEST_TRIALS
    )
    for key, definition in [o for o in others if len(o[1]) <= LONGEST_DEFINITION][:KERNELS]:
        if time.thread_time() < end:
            workloads.append(_analysed_trials(job, key, definition, end))
    return fit_effects([times for times in workloads if len(times) >= FEWEST_TRIALS])


def _analysed_trials(job: Job, key: WorkloadKey, definition: str, end: float) -> Times:
    """The best and a spread of the rest, less those that this version cannot read."""
    logged = [e.trial for e in reader.trials(job.db, key) if e.compiler == COMPILER_VERSION]
    times = {trial.schedule: trial.time_s for trial in logged if trial.time_s}
    found = {}
    for schedule in telling(sorted(times, key=times.__getitem__), MOST_TRIALS):
        if time.thread_time() > end:
            return {}
        analysis = attempt(_analysis, definition, key, job.cpu, schedule)
        if isinstance(analysis, Analysis) and analysis.features:
            found[Candidate(schedule, analysis)] = times[schedule]
    return found


@lru_cache(maxsize=4 * KERNELS * MOST_TRIALS)
def _analysis(definition: str, key: WorkloadKey, cpu: Cpu, schedule: str) -> Analysis | None:
    workload = _workload(definition, key, cpu)
    return analyse(workload, schedule, cpu) if workload else None


@lru_cache(maxsize=1)
def _workload(definition: str, key: WorkloadKey, cpu: Cpu) -> Workload | None:
    """None unless its arrays were contiguous, since the log holds only classes of strides."""
    file = KernelFile(key.kernel, Definition.from_json(definition))
    workload = file.workload(json.loads(key.sizes), key.threads, cpu)
    return workload if WorkloadKey.of(key.kernel, workload, key.machine) == key else None
