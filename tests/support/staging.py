"""Runs taken step by step, as Airflow's tasks take them."""

from datetime import UTC, datetime

from loadstone.connections import Connections
from loadstone.spec.project import Project
from loadstone.steps.begin import begin
from loadstone.steps.extract import extract
from loadstone.steps.transform import transform
from loadstone.steps.validate import validate
from loadstone.windows import parse_moment
from loadstone.workspace.manifests import Request
from loadstone.workspace.run import Run
from loadstone.workspace.workspace import Workspace


def begun_run(project, date=None, name="p", **request):
    job = Project.find(project.root).job(name)
    run = Run(Workspace(job, Connections()))
    begin(run, Request(window=job.calendar.pick(date and parse_moment(date), datetime.now(UTC)), **request))
    return run


def staged_run(project, date=None, name="p", **request):
    """A run that lacks only its `load`."""
    run = begun_run(project, date, name, **request)
    for source in run.job.pipeline.sources:
        extract(run, source)
    validate(run)
    transform(run)
    return run
