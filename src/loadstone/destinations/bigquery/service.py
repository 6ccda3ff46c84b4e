"""The calls to BigQuery's client, for `BigQueryLink`. No job is run twice, even if its submission's answer is lost."""

import logging
import re
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_random_exponential

from loadstone import extras
from loadstone.connections import Connection
from loadstone.destinations.bigquery.dialect import quote, type_of_field
from loadstone.destinations.sql.dialect import StatementError, Table
from loadstone.errors import Failed, Invalid
from loadstone.masking import mask
from loadstone.ports.publishing import Result
from loadstone.storage import google_login

bigquery = extras.require("google.cloud.bigquery", "google")
errors = extras.require("google.api_core.exceptions", "google")
auth_errors = extras.require("google.auth.exceptions", "google")

_STAGE_LIFETIME = timedelta(days=1)
_REQUEST_SECONDS = 120
_BAD_VALUE = re.compile(
    r"Required field .* cannot be null|Bad \w+ value|Invalid (BIG)?NUMERIC value"
    r"|(out of|not in) range|overflow|maximum length"
)


class Busy(StatementError):
    """The job was turned away or cancelled for the sake of others. It changed nothing, and can be run again."""


class AlreadyThere(StatementError):
    """A table or a column was made by someone else in the meantime."""


@dataclass
class Service:
    connection: Connection
    timezone: str
    dataset: str
    """Where tables with no dataset in their name are."""

    @cached_property
    def client(self) -> Any:
        credentials, project = google_login.login(self.connection)
        if not project:
            raise Invalid(f"The connection `{self.connection.id}` has no project.", hint="Put `project` in its extra.")
        return bigquery.Client(
            project,
            credentials or extras.require("google.auth.credentials", "google").AnonymousCredentials(),
            client_options={"api_endpoint": self.connection.extra.get("api_endpoint")},
        )

    @cached_property
    def location(self) -> str:
        """Jobs run where the dataset is, and outside the US and the EU they cannot be found again without it."""
        with translated():
            try:
                return str(self.client.get_dataset(self.dataset, timeout=_REQUEST_SECONDS).location)
            except errors.NotFound:
                message = f"The dataset {self.dataset} of the connection `{self.connection.id}` does not exist."
                raise Failed(message, hint="Create it in the location where your data must be kept.") from None

    def name(self, table: Table) -> str:
        return ".".join(map(quote, (self.client.project, *table.parts)))

    def columns(self, table: Table) -> dict[str, str]:
        with translated():
            try:
                return _types(self.client.get_table(self._reference(table), timeout=_REQUEST_SECONDS).schema)
            except errors.NotFound:
                return {}

    def create_dataset(self, name: str) -> None:
        with translated():
            try:
                self.client.get_dataset(name, timeout=_REQUEST_SECONDS)  # which needs no right to create datasets
            except errors.NotFound:
                dataset = bigquery.Dataset(bigquery.DatasetReference(self.client.project, name))
                dataset.location = self.location
                self.client.create_dataset(dataset, exists_ok=True, timeout=_REQUEST_SECONDS)

    def describe(self, sql: str) -> tuple[str, dict[str, str]]:
        """The kind of a statement and the types of its columns, without running it."""
        with translated():
            job = self.client.query(sql, self._config(dry_run=True), location=self.location, timeout=_REQUEST_SECONDS)
        return job.statement_type, _types(job.schema or ())

    def query(self, sql: str) -> Result:
        options = {"job_retry": None, "timeout": _REQUEST_SECONDS}
        _, rows = self._run(lambda **job: self.client.query(sql, self._config(), **job, **options))
        return Result([field.name for field in rows.schema], _values(rows))

    @property
    def staging_dataset(self) -> str:
        return self.connection.extra.get("staging_dataset") or self.dataset

    def load(self, table: Table, columns: Mapping[str, str], parquet: Path) -> int:
        """Make a table that expires by itself, load a file into it, and give its number of rows."""
        schema = [bigquery.SchemaField(name, kind) for name, kind in columns.items()]
        made = bigquery.Table(self._reference(table), schema)
        made.expires = expiry()
        with translated():
            self.client.create_table(made, exists_ok=True, timeout=_REQUEST_SECONDS)
        config = bigquery.LoadJobConfig(
            source_format="PARQUET",
            schema=schema,
            decimal_target_types=["NUMERIC", "BIGNUMERIC"],
            create_disposition="CREATE_NEVER",  # a table that the job made would never expire
            write_disposition="WRITE_APPEND",
        )
        with parquet.open("rb") as file:
            send = partial(self.client.load_table_from_file, file, made, rewind=True, timeout=_REQUEST_SECONDS)
            job, _ = self._run(partial(send, job_config=config))
        return int(job.output_rows or 0)

    def discard(self, table: Table) -> None:
        try:
            with translated():
                self.client.delete_table(self._reference(table), not_found_ok=True, timeout=_REQUEST_SECONDS)
        except StatementError as error:
            logging.getLogger(__name__).warning("%s is left to expire: %s", table, error)

    def _run(self, submit: Callable[..., Any]) -> tuple[Any, Any]:
        """A job and its result. A job that was turned away is run again under a new id."""
        return Retrying(
            retry=retry_if_exception(lambda error: isinstance(error, Busy)),
            wait=wait_random_exponential(1, max=60),
            stop=stop_after_attempt(25),
            reraise=True,
        )(self._run_once, submit)

    def _run_once(self, submit: Callable[..., Any]) -> tuple[Any, Any]:
        job_id, location = f"loadstone_{uuid.uuid4().hex}", self.location
        with translated():
            try:
                job = submit(job_id=job_id, location=location)
            except (errors.Conflict, errors.ServerError, errors.RetryError, OSError) as error:
                try:
                    job = self.client.get_job(job_id, location=location, timeout=_REQUEST_SECONDS)
                except errors.NotFound:
                    raise error from None
            try:
                return job, job.result(job_retry=None) if job.job_type == "query" else job.result()
            except errors.GoogleAPICallError as error:
                # Only a job that has ended with the error is known to have changed nothing.
                job.reload(timeout=_REQUEST_SECONDS)
                if job.error_result and _is_busy(job.error_result):
                    raise Busy(_cause(error)) from None
                raise

    def _config(self, *, dry_run: bool = False) -> Any:
        return bigquery.QueryJobConfig(
            dry_run=dry_run,
            default_dataset=bigquery.DatasetReference(self.client.project, self.dataset),
            connection_properties=[bigquery.ConnectionProperty("time_zone", self.timezone)],
            labels=self.connection.extra.get("labels") or {},
        )

    def _reference(self, table: Table) -> Any:
        return bigquery.DatasetReference(self.client.project, table.schema).table(table.name)


def expiry() -> datetime:
    return datetime.now(UTC) + _STAGE_LIFETIME


@contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except errors.GoogleAPICallError as error:
        cause = _cause(error)
        if re.search(r"Already Exists: Table|Column already exists", cause, re.I):
            raise AlreadyThere(cause) from None
        refused = isinstance(error, errors.BadRequest)
        raise StatementError(cause, by_data=refused and bool(_BAD_VALUE.search(cause)), by_types=refused) from None
    except (errors.GoogleAPIError, auth_errors.GoogleAuthError, OSError) as error:
        raise StatementError(mask(str(error))) from None


def _cause(error: Any) -> str:
    details = [each.get("message") for each in error.errors if isinstance(each, dict)]
    return mask(" ".join(next(filter(None, details), error.message).split()))


def _is_busy(error: Mapping[str, str]) -> bool:
    return "due to concurrent update" in error.get("message", "") or error.get("reason") == "rateLimitExceeded"


def _types(schema: Any) -> dict[str, str]:
    return {field.name: type_of_field(field) for field in schema}


def _values(rows: Any) -> Iterator[tuple[Any, ...]]:
    with translated():
        yield from map(tuple, rows)
