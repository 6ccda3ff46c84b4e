"""The part of the conformance suite for the difference of rows."""

from loadstone.testing.deliveries import (
    DAILY,
    MERGE,
    day,
    define,
    differences,
    table,
    verified,
)
from loadstone.testing.project import BLOCKED
from loadstone.testing.warehouse import WarehouseUnderTest

_ODD_VALUES = "select id, nullif(n, 0) as n, cast('nan' as double) as odd, n > 0 as yes from s"
_TOTAL = "total: {warehouse_sql: select sum(n) as n from t}"


class Comparing:
    def test_a_dry_run_shows_the_difference(self, warehouse: WarehouseUnderTest) -> None:
        project = warehouse.project
        define(project, DAILY, MERGE, sql=_ODD_VALUES, more=_TOTAL)
        project.run(*day(project, 1, "a=0", "b=1", "c=1"))
        record = project.run(*day(project, 2, "a=0", "b=2", "d=4"), "--dry-run")
        assert differences(record) == {"t": (1, 0, 1, 2), "total": (1, 1, 0, 0)}
        diff = record["outputs"]["t"]["diff"]
        assert diff["columns"] == {"n": 1}
        assert [float(it) for it in diff["sums"]["n"].values()] == [2, 7]
        assert [diff["rows"][0][when]["n"] for when in ("before", "after")] == [1, 2]

    def test_verify_finds_edits_by_hand_and_repairs_them(self, warehouse: WarehouseUnderTest) -> None:
        project = warehouse.project
        define(project, DAILY, MERGE, sql="select id, n from s")
        project.run(*day(project, 1, "a=1", "b=1"))
        project.run(*day(project, 2, "b=1", "c=1"))
        (project.root / "in/2026-03-01.csv").unlink()
        warehouse.execute("update t set n = 7 where id = 'b'")
        warehouse.execute("delete from t where id = 'c'")
        warehouse.execute("insert into t (id, n) values ('x', 9)")
        assert verified(project, "--repair") == {"t": (1, 1, 1, 1)}
        assert table(project) == "a=1 b=1 c=1"

    def test_a_repair_keeps_rows_whose_lost_delivery_a_merge_has_hidden(self, warehouse: WarehouseUnderTest) -> None:
        project = warehouse.project
        define(project, DAILY, MERGE, sql="select id, n from s")
        project.run(*day(project, 1, "a=1", "b=1", "c=1"))
        warehouse.execute("update t set _delivery = null where id <> 'c'")
        project.run(*day(project, 2, "b=2"))
        (project.root / "in/2026-03-01.csv").unlink()
        project.call("verify", "p", "--repair", code=BLOCKED, says=["cannot tell"])
        assert table(project) == "a=1 b=2 c=1"
