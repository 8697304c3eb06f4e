"""`autotune report`."""

import gc
from json import loads
from pathlib import Path

from autotune.cli import output
from autotune.cli.log_filter import LogFilter
from autotune.phrases import counted
from autotune.report.page import page
from autotune.report.study import read_studies
from space.errors import InputError


def write_report(wanted: LogFilter, out: Path, json: bool) -> None:
    log = wanted.log
    if out.suffix.lower() not in (".html", ".htm"):  # a slip could overwrite the log or a kernel
        raise InputError(f"--out {out}: name a file that ends in .html, such as report.html.")
    gc.set_threshold(100_000)  # a large log makes many objects and no garbage
    studies = [
        study
        for study in read_studies(log, wanted.identity)
        if wanted.admits(loads(study.key.sizes), study.key.threads, study.key.machine)
    ]
    text = page(log.name, studies)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_text(text, encoding="utf-8", errors="replace")
    except OSError as error:
        raise InputError(f"--out {out}: {error.strerror}. Name another file.") from None
    trials = sum(len(study.trials) for study in studies)
    output.note(f"{counted(len(studies), 'workload')} and {counted(trials, 'trial')} from {log}")
    if json:
        output.print_json([{"file": str(out), "workloads": len(studies), "trials": trials}])
    else:
        output.say(str(out))
