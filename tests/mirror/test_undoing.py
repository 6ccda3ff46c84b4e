"""`undo` for a mirror."""

import pytest
from support.mirrors import MIRROR
from support.postgres import execute

from loadstone.testing.project import BLOCKED

SHOP = """
    create table t(id integer primary key, "N" integer); insert into t values (1, 1), (2, 2), (3, 3);
    create table tags(tag text); insert into tags values ('x'), ('x');
    create table prices(id integer primary key, n integer); insert into prices values (1, 1);
"""


def copies(project):
    return [project.rows("raw.t", "id"), project.rows("raw.tags", "tag"), project.rows("raw.prices", "n", "_valid_to")]


@pytest.mark.parametrize("source", ["app", "lite"])
def test_it_goes_back_past_idle_runs_and_stays_back_until_the_source_is_fixed(request, either_project, source):
    project, execute = either_project, request.getfixturevalue(source)
    project.pipeline(MIRROR % ", rules: {prices: {mode: history}}")
    execute(SHOP)
    project.run()
    before = copies(project)
    execute("delete from t where id = 1; update t set id = 9 where id = 2; delete from tags; update prices set n = 666")
    project.run()
    assert project.run()["status"] == "unchanged"
    project.call("undo", "p")
    assert copies(project) == before
    execute("insert into t values (4, 4)")
    project.run(code=BLOCKED, says=["undone", "--redo"])
    execute("insert into t values (1, 1)")
    project.run()
    assert project.rows("raw.t", "id") == [("1",), ("3",), ("4",), ("9",)]


@pytest.mark.parametrize("options", [[], ["--full-refresh"]])
def test_an_edit_of_a_whole_copy_blocks_it(postgres_project, postgres_url, app, options):
    project = postgres_project
    app(f"{SHOP}; create table odd(j json, p point, a text[]); insert into odd values ('1', '(1,2)', null)")
    project.run()
    project.run(*options)
    execute(postgres_url, 'update raw.t set "N" = -"N"')
    project.call("undo", "p", code=BLOCKED, says=["have changed since"])
    execute(postgres_url, 'update raw.t set "N" = -"N"')
    project.call("undo", "p")
    assert len(project.rows("raw.t", "id")) == (3 if options else 0)


def test_another_time_zone_is_no_edit_of_a_whole_copy(postgres_project, app):
    project = postgres_project
    app("create table t(id integer primary key, seen timestamptz(3), times timestamptz[], span tstzrange)")
    app("insert into t values (1, now(), array[now()], tstzrange(now(), null))")
    project.run()
    project.run("--full-refresh")
    project.pipeline(f"timezone: Asia/Tokyo\n{MIRROR % ''}")
    project.call("undo", "p")
    assert project.rows("raw.t", "id") == [("1",)]


def test_only_an_edit_that_decides_rows_lets_them_back(project, lite):
    project.pipeline(MIRROR % "")
    for edit in (SHOP, "update prices set n = 666"):
        lite(edit)
        project.run()
    project.call("undo", "p")
    project.pipeline(MIRROR % ", max_shrink: 90%")
    project.run(code=BLOCKED, says=["undone"])
    assert project.rows("raw.prices", "n") == [("1",)]
    project.pipeline(MIRROR % ", except: [tags]")
    project.run()
    assert project.rows("raw.prices", "n") == [("666",)]


def test_a_table_with_no_key_stays_back_only_while_it_has_the_same_rows(project, lite):
    project.pipeline(MIRROR % "")
    for edit in (SHOP, "update tags set tag = 'wrong'"):
        lite(edit)
        project.run()
    project.call("undo", "p")
    project.run(code=BLOCKED, says=["undone"])
    lite("update tags set tag = 'right'")
    project.run()
    assert project.rows("raw.tags", "tag") == [("right",), ("right",)]


def test_a_copy_gets_its_key_back(postgres_project, app):
    project = postgres_project
    app("create table t(id integer primary key, n integer); insert into t values (1, 7), (2, 7)")
    project.run()
    app("update t set n = id; alter table t drop constraint t_pkey, add primary key (n)")
    undone = project.run()["id"]
    project.call("undo", "p")
    assert project.rows("raw.t", "n") == [("7",), ("7",)]
    project.run("--redo", undone)
    for rows in ([("7",), ("7",)], []):
        project.call("undo", "p")
        assert project.rows("raw.t", "n") == rows
