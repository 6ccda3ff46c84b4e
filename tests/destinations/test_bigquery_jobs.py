"""Lost answers, conflicts and changes of type, which the emulator gets wrong or never gives, with a fake client."""

import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from unittest.mock import create_autospec

import pytest
import sqlglot
from google.api_core import exceptions
from google.cloud import bigquery

from loadstone.connections import Connection
from loadstone.destinations.bigquery.dialect import DIALECT, BigQueryStatements, literal, quote, type_of_field
from loadstone.destinations.bigquery.link import BigQueryLink
from loadstone.destinations.bigquery.service import Service
from loadstone.destinations.sql.dialect import StatementError, Table
from loadstone.destinations.sql.shape import plan_shape
from loadstone.destinations.sql.steps import Define
from loadstone.ports.publishing import LedgerMoved

CONFLICT = "Transaction is aborted due to concurrent update against table p:d._loadstone_ledger"


class NoRows(list):
    schema = ()


def job(error=None, reason="invalidQuery", *, ended=True, kind="query"):
    def result(**_):
        if error:
            raise error
        return NoRows()

    def reload(**_):
        made.error_result = {"reason": reason, "message": error.message} if ended else None

    made = SimpleNamespace(job_type=kind, result=result, reload=reload, error_result=None, output_rows=7)
    return made


@pytest.fixture
def service(monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda _: None)
    made = Service(Connection("warehouse", "gcpbigquery"), "Europe/Berlin", "d")
    made.client = create_autospec(bigquery.Client, instance=True)
    made.client.project = "p"
    made.client.get_dataset.return_value.location = "europe-west3"
    return made


def job_ids(method):
    return [call.kwargs["job_id"] for call in method.call_args_list]


@pytest.mark.parametrize("lost", [exceptions.Conflict("Already Exists: Job p:x"), ConnectionResetError()])
def test_a_job_whose_answer_was_lost_is_found_again_and_not_run_twice(service, lost):
    service.client.query.side_effect = lost
    service.client.get_job.return_value = job()
    service.query("insert")
    [job_id] = job_ids(service.client.query)
    assert service.client.get_job.call_args.args == (job_id,)
    assert service.client.get_job.call_args.kwargs["location"] == "europe-west3"


def test_a_job_that_never_arrived_fails_with_the_cause(service):
    service.client.query.side_effect = ConnectionResetError("reset by peer")
    service.client.get_job.side_effect = exceptions.NotFound("no such job")
    with pytest.raises(StatementError, match="reset by peer"):
        service.query("insert")


def test_a_load_is_found_again_and_its_table_expires(service, tmp_path):
    (tmp_path / "rows").touch()
    service.client.load_table_from_file.side_effect = exceptions.ServiceUnavailable("try later")
    service.client.get_job.return_value = job(kind="load")
    assert service.load(Table("d", "stage"), {"c0": "INT64"}, tmp_path / "rows") == 7
    assert len(job_ids(service.client.load_table_from_file)) == 1
    assert service.client.create_table.call_args.args[0].expires < datetime.now(UTC) + timedelta(days=2)


@pytest.mark.parametrize(
    "refused", [job(exceptions.BadRequest(CONFLICT)), job(exceptions.Forbidden("too many"), "rateLimitExceeded")]
)
def test_a_cancelled_transaction_is_run_again_under_a_new_id(service, refused):
    service.client.query.side_effect = [refused, refused, job()]
    service.query("script")
    assert len(set(job_ids(service.client.query))) == 3
    [zone] = service.client.query.call_args.args[1].connection_properties
    assert (zone.key, zone.value) == ("time_zone", "Europe/Berlin")


@pytest.mark.parametrize(
    ("failed", "by_data"),
    [
        (job(exceptions.Forbidden("Exceeded rate limits"), ended=False), False),
        (job(exceptions.Forbidden("Quota exceeded"), "quotaExceeded"), False),
        (job(exceptions.BadRequest("Required field id cannot be null")), True),
    ],
)
def test_a_job_that_may_still_run_or_cannot_succeed_is_not_run_again(service, failed, by_data):
    service.client.query.return_value = failed
    with pytest.raises(StatementError) as refusal:
        service.query("script")
    assert (len(job_ids(service.client.query)), refusal.value.by_data) == (1, by_data)


def test_losing_the_race_to_make_a_table_plans_the_load_again(service):
    service.client.query.return_value = job(exceptions.Conflict("Already Exists: Table p:d.Jobs"), "duplicate")
    with pytest.raises(LedgerMoved):
        BigQueryLink(service).run([Define("create table")])


def test_columns_are_added_at_once_and_widened_without_rounding():
    staged = {"n": DIALECT.type_of("DECIMAL(20,12)"), "a": "INT64", "b": "DATE"}
    shape = plan_shape(DIALECT, staged, {"n": "NUMERIC"}, {"n": "NUMERIC"}, reshape=False)
    sql = BigQueryStatements(DIALECT, "t", "s", shape, staged)
    assert [*sql.add_columns(), *(it for name in shape.retype for it in sql.retype(name, keep_values=True))] == [
        "alter table t add column `a` INT64, add column `b` DATE",
        "alter table t alter column `n` set data type BIGNUMERIC",
    ]


def test_a_columns_sizes_and_fields_are_part_of_its_type():
    fields = [
        bigquery.SchemaField("a", "NUMERIC", precision=10, scale=2),
        bigquery.SchemaField("b", "STRING", max_length=3),
    ]
    record = bigquery.SchemaField("r", "RECORD", "REPEATED", fields=fields)
    assert type_of_field(record) == "ARRAY<STRUCT<`a` NUMERIC(10,2), `b` STRING(3)>>"


def test_text_stays_text():
    text, name = "it's \\' \"so\"\n\r\t; -- é", "odd ` name"
    [column] = sqlglot.parse_one(f"select {literal(text)} as {quote(name)}", read="bigquery").expressions
    assert (column.this.this, column.alias) == (text, name)
