"""Whatever is done by hand to a merged table and its `_delivery`, a repair never loses a row that was loaded."""

import shutil

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, precondition, rule
from support.differences import by_hand
from support.machines import ProjectMachine, run_machine
from support.verifying import in_shop, snapshot

from loadstone.testing.deliveries import DAILY, MERGE, SNAPSHOT, day, define, verified
from loadstone.testing.project import BLOCKED, OK

CURSOR = "query: select * from s, connection: shop, cursor: stamp"
SOURCES = {"snapshot": SNAPSHOT, "cursor": CURSOR, "cleared_files": DAILY}
KEYS = st.sets(st.sampled_from("abcde"), min_size=1, max_size=3)
EDITS = st.sets(st.sampled_from(["empty the lost", "empty one", "add", "delete", "change"]), min_size=1)


class Pipeline(ProjectMachine):
    """Each delivery's `n` is the time at which it came. A key with a negative one is deleted."""

    def __init__(self, source, server):
        super().__init__(server)
        self.kind, self.clock, self.days = source, 0, 0
        define(self.project, source, f"{MERGE}, delete_when: n < 0", sql="select id, n from s")
        self.source, self.loaded, self.added = {}, set(), set()
        """What the source gives, and the table's keys that loads have written and that were added by hand."""
        self.is_edited = False

    @initialize()
    def first_loads(self):
        self.run({"a", "b", "c"}, set())
        self.run({"b", "c"}, set())

    def deliver(self, keys, deleted):
        """The source loses all other keys."""
        self.clock += 1
        self.source = {key: -self.clock if key in deleted else self.clock for key in sorted(keys)}
        rows = [f"{key}={n}" for key, n in self.source.items()]
        if self.kind == CURSOR:
            values = ", ".join(f"('{key}', null, {n}, {self.clock})" for key, n in self.source.items())
            table = "drop table s; create table s (id text, day text, n integer, stamp integer)"
            in_shop(self.project, f"{table}; insert into s values {values}")
        elif self.kind == SNAPSHOT:
            snapshot(self.project, *rows)
        else:
            shutil.rmtree(self.project.root / "in", ignore_errors=True)
            self.days += 1
            return day(self.project, self.days, *rows)
        return ()

    @rule(keys=KEYS, deleted=st.sets(st.sampled_from("cd")))
    def run(self, keys, deleted):
        self.project.run(*self.deliver(keys, deleted))
        self.loaded, self.added = (self.loaded | keys) - (keys & deleted), self.added - keys

    @rule(keys=KEYS)
    def run_and_undo(self, keys):
        self.project.run(*self.deliver(keys, set()))
        self.project.call("undo", "p")
        self.run({"b"}, set())  # what was undone blocks a repair

    @rule()
    def clear_the_store(self):
        for folder in self.project.root.glob(".loadstone/**/runs/*"):
            shutil.rmtree(folder)

    @rule(edits=EDITS, key=st.sampled_from("abcde"))
    def edit(self, edits, key):
        self.is_edited, given = True, ", ".join(f"'{it}'" for it in self.source)
        if "empty the lost" in edits:
            by_hand(self.project, f"update t set _delivery = null where id not in ({given})")
        if "empty one" in edits:
            by_hand(self.project, f"update t set _delivery = null where id = '{key}'")
        if "change" in edits:
            by_hand(self.project, f"update t set n = 99 where id = '{min(self.source)}'")
        if "add" in edits and key not in self.loaded | self.added:
            by_hand(self.project, f"insert into t (id, n) values ('{key}', 0)")
            self.added.add(key)
        if "delete" in edits and len(self.loaded) > 1:
            by_hand(self.project, f"delete from t where id = '{max(self.loaded)}'")
            self.loaded.remove(max(self.loaded))

    @rule(edits=EDITS, key=st.sampled_from("abcde"), keys=st.none() | KEYS)
    def edit_and_repair(self, edits, key, keys):
        self.edit(edits, key)
        self.repair(keys)

    @rule(keys=st.none() | KEYS)
    def repair(self, keys):
        """The source may have moved on. If the repair blocks, its hint is followed."""
        if keys and self.kind != DAILY:
            self.deliver(keys, set())
        if "cannot tell" in (told := self.project.call("verify", "p", "--repair", code={OK, BLOCKED})):
            assert self.is_edited
            self.the_table_has_the_keys_of_the_model()
            self.follow_the_hint(told.err)
        stored = self.stored()
        assert self.loaded <= stored <= self.loaded | self.source.keys()
        self.added &= stored if self.kind == CURSOR else set()  # those that its next run brings
        self.loaded = stored - self.added
        verified(self.project)

    def follow_the_hint(self, told):
        mark = told.partition("set it to ")[2].partition(",")[0]
        deletes = [f"delete from t where id = '{it}'" for it in self.added]
        by_hand(self.project, *deletes, f"update t set _delivery = {mark} where _delivery is null")
        self.added = set()
        verified(self.project, "--repair")

    @precondition(lambda self: not self.is_edited)
    @rule()
    def copy_a_row_with_its_mark(self):
        if self.loaded:
            by_hand(self.project, "insert into t select 'copy', n, _delivery from t limit 1")
            self.project.call("verify", "p", code=BLOCKED)
            by_hand(self.project, "delete from t where id = 'copy'")
        self.project.call("verify", "p")

    @precondition(lambda self: self.loaded - self.source.keys())
    @rule()
    def copy_a_mark_and_empty_another(self):
        self.is_edited, lost = True, min(self.loaded - self.source.keys())
        emptied = f"update t set _delivery = null where id = '{lost}'"
        by_hand(self.project, "insert into t select 'copy', 0, max(_delivery) from t", emptied)
        self.project.call("verify", "p", "--repair", code=BLOCKED, says=["cannot tell"])
        by_hand(self.project, "delete from t where id = 'copy'")

    def stored(self):
        return {key for (key,) in self.project.rows("t", "id")}

    @invariant()
    def the_table_has_the_keys_of_the_model(self):
        assert self.stored() == self.loaded | self.added


@pytest.mark.parametrize(
    ("source", "is_on_postgres"), [("snapshot", False), ("cursor", True), ("cleared_files", False)]
)
def test_a_repair_never_loses_a_loaded_row(request, source, is_on_postgres):
    server = request.getfixturevalue("postgres_server") if is_on_postgres else None
    run_machine(lambda: Pipeline(SOURCES[source], server), steps=12, quick_steps=3)
