"""Reads back what a run built, for `then` steps and mails."""

from collections.abc import Iterator
from contextlib import contextmanager

from loadstone.errors import Failed, Invalid, suggest
from loadstone.rows import engine
from loadstone.workspace.manifests import TRANSFORM, Transformed
from loadstone.workspace.run import Run


@contextmanager
def output_rows(run: Run, name: str) -> Iterator[tuple[engine.Session, str]]:
    """A session, and a query in it for the output's rows. Those of `warehouse_sql` come from its table."""
    job = run.job
    if name not in job.flows:
        raise Invalid(f"`{name}` is no output.", hint=suggest(name, job.flows))
    with engine.scratch_folder() as scratch, engine.session(job.pipeline.timezone) as session:
        if job.flows[name].output.warehouse_sql:
            import pyarrow as pa

            warehouse = run.workspace.warehouse
            with warehouse.query(warehouse.select_all(warehouse.name_of(job.flows[name].table))) as result:
                values = list(zip(*result.rows, strict=True)) or [()] * len(result.columns)
            session.register("warehouse_rows", pa.table([pa.array(each) for each in values], names=result.columns))
            yield session, "select * from warehouse_rows"
            return
        transformed = run.manifest(TRANSFORM, Transformed)
        rows = transformed.built.get(name) if transformed else None
        if rows is None:
            raise Failed(f"This run built no rows for `{name}`.", hint="Its status in the run's record says why.")
        yield session, rows.sql(lambda file: run.folder.get(file, scratch))
