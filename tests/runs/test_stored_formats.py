"""What a release has stored opens in every later one. Releases wrote the samples in stored/: never edit them."""

import json
from pathlib import Path

import duckdb
import pytest

from loadstone.testing.deliveries import table
from loadstone.testing.project import INVALID

SAMPLES = sorted(Path(__file__).with_name("stored").glob("*.json"))


def restore(project, text):
    sample = json.loads(text)
    for name, content in sample["project"].items():
        project.write(name, content)
    for name, value in sample["store"].items():
        project.write(name, json.dumps(value))
    with duckdb.connect(project.root / "warehouse.duckdb", config={"autoinstall_known_extensions": False}) as session:
        for name, stored in sample["tables"].items():
            session.execute(stored["create"])
            session.executemany(
                f"insert into {name} values ({', '.join('?' * len(stored['rows'][0]))})", stored["rows"]
            )


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.stem)
def test_the_ledgers_and_the_record_are_taken_up(project, sample):
    restore(project, sample.read_text())
    [status] = json.loads(project.call("status", "--json").out)
    assert status["last_good_run"]["window"]["start"] == "2026-03-01T00:00:00Z"
    record = project.run("--date", "2026-03-01")
    assert (record["sources"]["drops"]["read"], record["sources"]["shop"]["since"]["value"]) == (0, "3")
    assert [table(project, name) for name in ("dropped", "daily", "changed")] == ["a=1", "b=2", "c=3"]


@pytest.mark.parametrize(
    ("mark", "command"), [(r"\"format\":1", ["run", "p"]), ('"format": 1', ["status"])], ids=["ledger", "record"]
)
def test_a_later_format_is_refused(project, mark, command):
    restore(project, SAMPLES[0].read_text().replace(mark, mark + "00"))
    project.call(*command, code=INVALID, says=["format 100", "Upgrade"])
