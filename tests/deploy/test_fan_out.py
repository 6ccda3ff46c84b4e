"""A source that is read in shares gives what one `extract` gives."""

import json
import random
from datetime import UTC, datetime
from unittest.mock import patch

import pytest

from loadstone.connections import Connections
from loadstone.errors import Failed, Refused
from loadstone.spec.project import Project
from loadstone.steps import fan_out
from loadstone.steps.begin import begin
from loadstone.testing.project import BLOCKED, OK, ScratchProject
from loadstone.workspace.manifests import Request
from loadstone.workspace.run import Run
from loadstone.workspace.workspace import Workspace

SHARES = 3
TYPED = "columns: {id: {type: integer, unique: true}, day: date, amount: decimal, note: {type: text, default: none}}"


def define(project, *keys, output="{sql: from sales}"):
    project.write(
        "pipelines/p.yaml",
        "\n    ".join(["sources:\n  sales:", "file: in/*", *keys]) + f"\noutputs:\n  sales_table: {output}\n",
    )


def files(**changed):
    """Twelve files, and so three shares. `f7="..."` gives one of them another text."""
    return {f"in/{n:02}.csv": changed.get(f"f{n}", f"id,day,amount\n{n},2026-03-01,{n}.50\n") for n in range(12)}


class Twins:
    """Two equal projects, of which one reads in shares."""

    def __init__(self, folder):
        self.single, self.shared = ScratchProject(folder / "single"), ScratchProject(folder / "shared")
        self.read_again = None

    def define(self, *keys, **options):
        for project in (self.single, self.shared):
            define(project, *keys, **options)

    def run(self, texts, code=OK):
        """Gives the record of the run in shares, having compared all that the two runs left."""
        for project in (self.single, self.shared):
            for path, text in texts.items():
                project.write(path, text)
        expected = self.single.run(code=code)
        with patch("loadstone.runner.extract", self._in_shares):
            record = self.shared.run(code=code)
        expected = json.loads(json.dumps(expected).replace(expected["id"], record["id"]))  # a hint names its run
        for key in ("status", "sources", "outputs", "problems"):
            assert record[key] == expected[key]
        assert self.shared.rejects() == self.single.rejects()
        if code == OK:
            assert self._table(self.shared) == self._table(self.single)
        return record

    def _in_shares(self, run, name):
        for index in reversed(range(len(fan_out.split(run, name, SHARES).shares))):
            fan_out.read_share(run, name, index)
        manifest, self.read_again = fan_out.gather(run, name)
        return manifest

    @staticmethod
    def _table(project):
        """In its own order, and with each row's file, which follows the time in `_delivery`."""
        columns = "columns(lambda c: c != '_delivery'), regexp_extract(to_json(t), 'Z (in/[^\"]+)', 1) as file"
        return project.call("sql", f"select {columns} from sales_table t", "--json").out


@pytest.fixture
def twins(tmp_path):
    return Twins(tmp_path)


def test_rows_counts_and_rejects_are_those_of_one_extract(twins):
    twins.define(TYPED, "max_rejected: 4", "where: id != 3")
    record = twins.run(
        files(
            f1="id,day,amount\n1,never,1\n100,2026-03-01,x\n",
            f5="Amount;ID;Day;Note\n1,25;5;13.03.2026;own columns\n",
            f6="id,day,amount\n",
            f9="id,day,amount\n9,2026-03-01,y\n90,2026-03-01,1,2\n91,2026-03-01,2\n",
        )
    )
    source = record["sources"]["sales"]
    assert (source["read"], source["accepted"], source["rejected"], source["filtered"]) == (14, 9, 4, 1)
    assert twins.read_again is None


@pytest.mark.parametrize(
    ("changed", "says"),
    [
        ({f"f{n}": f"id,day,amount\n{n},2026-03-01,bad\n" for n in (0, 4, 8)}, "3 rejected rows of 12"),
        ({"f11": "id,day,amount\n0,2026-03-01,1\n"}, "must be unique"),
        ({"f6": "id,day\n6,2026-03-01\n"}, "lacks the column `amount`"),
    ],
    ids=["budget", "unique", "missing column"],
)
def test_what_blocks_is_judged_over_all_files(twins, changed, says):
    twins.define(TYPED, "max_rejected: 2")
    assert says in twins.run(files(**changed), BLOCKED)["problems"][0]["message"]


def test_another_share_settles_the_order_of_day_and_month(twins):
    twins.define(TYPED)
    twins.run(files(f0="id,day,amount\n0,03/04/2026,1\n", f11="id,day,amount\n11,13/04/2026,1\n"))
    assert twins.shared.rows("sales_table where id = 0", "day") == [("2026-04-03",)]


def test_another_share_unsettles_it(twins):
    twins.define(TYPED)
    days = {"f0": "03/04/2026", "f1": "13/04/2026", "f11": "04/13/2026"}
    record = twins.run(files(**{name: f"id,day,amount\n{name[1:]},{day},1\n" for name, day in days.items()}), BLOCKED)
    assert "can be read in two ways" in record["problems"][0]["message"]


def test_shares_that_agree_about_a_spelling_are_not_read_again(twins):
    twins.define(TYPED)
    twins.run(files(**{f"f{n}": f"id,day,amount\n{n},{13 if n % 2 else 3:02}/04/2026,1\n" for n in range(12)}))
    assert twins.read_again is None


def test_another_share_shows_the_decimal_mark(twins):
    twins.define(TYPED)
    texts = {f"f{n}": f"id,day,amount\n{n},2026-03-01,{n}\n" for n in range(12)}
    twins.run(files(**texts | {"f0": "id,day,amount\n0,2026-03-01,1.250\n", "f11": 'id,day,amount\n11,,"7,5"\n'}))
    assert twins.shared.rows("sales_table where id = 0", "amount") == [("1250.00",)]


def test_the_commonest_currency_of_all_files_wins(twins):
    twins.define(TYPED, "max_rejected: 4")
    twins.run(files(**{f"f{n}": f"id,day,amount\n{n},2026-03-01,{'€' if n < 4 else '$'}5\n" for n in range(12)}))
    assert [each["value"] for each in twins.shared.rejects()] == ["€5"] * 4


@pytest.mark.parametrize(
    ("texts", "is_read_again"),
    [
        (files(), False),
        (files(f10="id,colour\n10,red\n"), True),
        ({f"in/{n:02}.jsonl": f'{{"id": {n if n < 8 else n + 0.5}}}\n' for n in range(12)}, True),
    ],
    ids=["alike", "other columns", "other types"],
)
def test_undeclared_columns(twins, texts, is_read_again):
    twins.define()
    twins.run(texts)
    assert bool(twins.read_again) == is_read_again


def test_files_that_have_all_become_empty_empty_the_table(twins):
    twins.define("allow_empty: true")
    twins.run(files())
    twins.run(dict.fromkeys(files(), ""))
    assert twins.shared.rows("sales_table", "id") == []


def test_new_files_keep_their_own_deliveries(twins):
    twins.define(TYPED, "only_new: true", "on_change: correction", output="{sql: from sales, mode: append}")
    first = twins.run(files() | {"in/copy.csv": files()["in/00.csv"]})
    assert (len(first["sources"]["sales"]["parts"]), twins.read_again) == (12, None)
    assert twins.run({})["status"] == "unchanged"
    later = {f"in/{n}.csv": f"id,day,amount\n{n},2026-03-02,1\n" for n in range(20, 30)}
    record = twins.run(later | {"in/09.csv": "id,day,amount\n900,2026-03-01,1\n"})
    assert (record["outputs"]["sales_table"]["inserted"], record["outputs"]["sales_table"]["deleted"]) == (11, 1)
    assert twins.shared.run()["status"] == "unchanged"


@pytest.mark.parametrize(
    ("text", "outcome"),
    [("id;day;amount\r\n0;2026-03-01;1\r\n", "copies"), ("id,day,amount\n11,2026-03-01,bad\n", "set_aside")],
)
def test_a_copy_or_a_bad_file_in_another_share_is_left_out(twins, text, outcome):
    twins.define(TYPED, "only_new: true", "on_bad_file: set_aside", output="{sql: from sales, mode: append}")
    source = twins.run(files(f0="id,day,amount\n0,2026-03-01,1\n", f11=text))["sources"]["sales"]
    assert (len(source["parts"]), len(source[outcome])) == (11, 1)


@pytest.mark.parametrize("seed", range(4))
def test_any_mix_of_spellings(twins, seed):
    pick = random.Random(seed).choice
    days = [pick(["2026-03-01", "03/04/2026", "13/04/2026", "04/13/2026", ""]) for _ in range(3)]
    amounts = [pick(["1", "1.5", "1.250", "1,250", "2,5", "$3", "€3", "x"]) for _ in range(3)]
    texts = {
        f"f{n}": pick(",;").join(["id", "day", f"amount\n{n}", pick(days), f'"{pick(amounts)}"\n']) for n in range(12)
    }
    twins.define(TYPED, "max_rejected: 100%", "allow_empty: true")
    for path, text in files(**texts).items():
        twins.single.write(path, text)
    blocks = twins.single.start("run", "p", "--dry-run").wait() == BLOCKED
    twins.run(files(**texts), BLOCKED if blocks else OK)


@pytest.fixture
def run(project):
    define(project, TYPED, "only_new: true", output="{sql: from sales, mode: append}")
    for path, text in files().items():
        project.write(path, text)
    job = Project.find(project.root).job("p")
    run = Run(Workspace(job, Connections()))
    begin(run, Request(window=job.calendar.latest_closed(datetime.now(UTC))))
    return run


def read(run, *indexes):
    for index in indexes:
        fan_out.read_share(run, "sales", index)


@pytest.mark.parametrize(("most", "sizes"), [(1, [12]), (2, [6, 6]), (200, [4, 4, 4])])
def test_the_number_of_shares_is_bounded(run, most, sizes):
    assert [*map(len, fan_out.split(run, "sales", most).shares)] == sizes


def test_a_missing_share_is_refused(run):
    fan_out.split(run, "sales", SHARES)
    read(run, 0, 2)
    with pytest.raises(Refused, match=r"`share\.sales\.1` has not run"):
        fan_out.gather(run, "sales")


def test_a_share_of_another_attempt_is_refused(run):
    fan_out.split(run, "sales", SHARES)
    read(run, 0, 1, 2)
    fan_out.split(run, "sales", 2)
    read(run, 0)
    with pytest.raises(Refused, match=r"`share\.sales\.1` worked on rows that `split\.sales` has since replaced"):
        fan_out.gather(run, "sales")
    with pytest.raises(Refused, match="split anew"):
        read(run, 2)


def test_a_failed_share_gives_its_cause(run):
    fan_out.split(run, "sales", SHARES)
    read(run, 0, 1, 2)
    with patch.object(fan_out, "keep", side_effect=OSError(28, "No space left")), pytest.raises(Failed):
        read(run, 1)
    with pytest.raises(Refused, match="No space left"):
        fan_out.gather(run, "sales")
    assert run.store.record(run.id).failed_step == "extract.sales"


def test_a_file_that_changes_after_the_split_is_not_loaded_under_its_old_digest(run, project):
    before = fan_out.split(run, "sales", SHARES).present.digests["in/05.csv"]
    project.write("in/05.csv", "id,day,amount\n5,2026-03-01,1\n50,2026-03-01,1\n")
    read(run, 0, 1, 2)
    manifest, _ = fan_out.gather(run, "sales")
    arrival = manifest.intakes["sales_table"].arrivals[5]
    assert (manifest.rows.count, arrival.path) == (13, "in/05.csv")
    assert arrival.digest == manifest.sources["sales"].parts[5].digest != before


def test_a_warning_of_every_share_is_told_once(run, project):
    for n in range(12):
        project.write(f"in/{n:02}.csv", f"id,day,amount,colour\n{n},2026-03-01,1,red\n")
    fan_out.split(run, "sales", SHARES)
    read(run, 0, 1, 2)
    [warning] = fan_out.gather(run, "sales")[0].warnings
    assert "left out: `colour`" in warning.message
