"""What released versions offered. A later one may add to it, and may take nothing away."""

import inspect
from dataclasses import fields

import pytest
import typer.main

import autotune
from autotune.cli.main import app
from autotune.search.job import Result

SIGNATURES = {
    "load": "file_or_name * sizes db threads",
    "define": "compute inputs outputs intermediates * name sizes db threads",
    "Plan": "schedule origin threads sizes *",
    "Kernel": "source db threads cpu schedule *",
    "Kernel.tune": "self inputs * out trials seconds threads workers seed strategy",
    "Kernel.plan": "self inputs * out",
    "Kernel.show": "self inputs * out stage",
    "Kernel.workload": "self inputs * out",
    "Kernel.with_schedule": "self schedule *",
    "Kernel.refresh": "self *",
}
SHARED = "--size --threads --db --cpu --target --json"
FLAGS = {
    "run": f"{SHARED} --trials --seconds --workers --seed --strategy --timeout",
    "best": f"{SHARED} --top",
    "bench": f"{SHARED} --schedule",
    "show": f"{SHARED} --schedule --stage --dump",
    "query": "--db --json",
    "log path": "--db",
}


@pytest.mark.parametrize(("name", "released"), SIGNATURES.items())
def test_a_function_takes_its_released_arguments_and_needs_no_others(name, released):
    function = autotune
    for part in name.split("."):
        function = getattr(function, part)
    parameters = inspect.signature(function).parameters
    in_order, by_keyword = (names.split() for names in released.split("*"))
    assert list(parameters)[: len(in_order)] == in_order
    assert set(by_keyword) <= set(parameters)
    for parameter in list(parameters.values())[len(in_order) :]:
        assert parameter.default is not parameter.empty or "variadic" in parameter.kind.description


@pytest.mark.parametrize(("name", "released"), FLAGS.items())
def test_a_command_takes_its_released_flags(name, released):
    command = typer.main.get_command(app)
    for part in name.split():
        command = command.commands[part]
    assert set(released.split()) <= {flag for each in command.params for flag in each.opts}


def test_errors_keep_their_family_and_a_runs_result_its_names():
    assert issubclass(autotune.ScheduleError, autotune.InputError)
    assert issubclass(autotune.InputError, autotune.Error)
    released = "schedule time_s gflops default_time_s threads trials failed failures wall_s"
    assert set(released.split()) <= {*dir(Result), *(field.name for field in fields(Result))}


def test_listings_can_be_imported_from_where_a_release_had_them():
    from autotune.compiler import listings
    from autotune.compiler.compile import STAGES, listing

    assert (listing, STAGES) == (listings.listing, listings.STAGES)
