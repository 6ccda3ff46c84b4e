"""`load` trusts manifests, whatever state someone gives the tasks before it."""

import pytest

from loadstone.connections import Connections
from loadstone.errors import Blocked, Refused
from loadstone.spec.project import Project
from loadstone.steps.extract import extract
from loadstone.steps.load import load
from loadstone.steps.transform import transform
from loadstone.steps.validate import validate
from loadstone.testing.deliveries import SNAPSHOT, define, deliver, table
from loadstone.testing.staging import begun_run, staged_run
from loadstone.workspace.run import Run
from loadstone.workspace.workspace import Workspace


@pytest.fixture
def loaded(project):
    define(project)
    deliver(project, "s.csv", "a,2026-03-01,1")
    project.run()
    yield project
    assert table(project) == "a=1"


def test_rows_that_were_not_validated_or_failed_it_are_not_loaded(loaded):
    deliver(loaded, "s.csv", "b,2026-03-01,2", "c,2026-03-01,oops")
    run = begun_run(loaded)
    extract(run, "s")
    transform(run)
    with pytest.raises(Refused, match="`validate` has not run"):
        load(run)
    with pytest.raises(Blocked):
        validate(run)
    with pytest.raises(Blocked, match="max_rejected"):
        load(run)


@pytest.mark.parametrize("repeated", [validate, transform])
def test_both_steps_must_have_seen_the_latest_extract(loaded, repeated):
    deliver(loaded, "s.csv", "b,2026-03-01,2")
    run = staged_run(loaded)
    extract(run, "s")
    repeated(run)
    with pytest.raises(Refused, match=r"`extract\.s` has since replaced"):
        load(run)


def test_rows_built_by_an_earlier_definition_are_not_loaded(loaded):
    run = staged_run(loaded)
    define(loaded, SNAPSHOT, sql="select id, n + 1 as n from s")
    with pytest.raises(Refused, match="edited"):
        load(Run(Workspace(Project.find(loaded.root).job("p"), Connections()), run.id))
