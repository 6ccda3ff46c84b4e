"""What a run read and wrote, named as OpenLineage names datasets: https://openlineage.io/docs/spec/naming

A setting is never filled in, since any may be a secret. Nor is a date, so all runs of a pipeline name the same files.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import replace

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.normalize_identifiers import normalize_identifiers
from sqlglot.optimizer.scope import traverse_scope

from loadstone import sqltext
from loadstone.connections import Connection
from loadstone.databases import DATABASES
from loadstone.frozen import frozen
from loadstone.masking import mask
from loadstone.records import RunRecord
from loadstone.settings import SETTING
from loadstone.sources.http.spec import HttpSource
from loadstone.sources.query.spec import QuerySource
from loadstone.spec import templates
from loadstone.spec.source import BaseSource
from loadstone.user_paths import with_home
from loadstone.workspace.run import Run
from loadstone.workspace.workspace import Workspace

_PORTS = {"postgres": 5432, "mysql": 3306, "redshift": 5439}
_SCHEMAS = {"postgres": "public", "redshift": "public", "duckdb": "main"}
_SCHEMES = {"s3a": "s3", "gcs": "gs", "sftp": "file"}
_URL = re.compile(r"(?P<scheme>[A-Za-z][\w+.-]+)://(?:[^/]*@)?(?P<host>[^/]*)(?P<path>.*)", re.DOTALL)
_SETTING_IN_SQL = "loadstone_setting"


@frozen
class Dataset:
    namespace: str
    name: str
    rows: int | None = None
    """How many the run published there."""


def datasets_of(run: Run, record: RunRecord) -> tuple[list[Dataset], list[Dataset]]:
    """Its inputs and its outputs, without what it skipped."""
    workspace, pipeline, stand_ins = run.workspace, run.job.pipeline, run.stand_ins()
    inputs: list[Dataset] = []
    written: dict[Dataset, int] = {}
    for name, source in pipeline.sources.items():
        if name in stand_ins:
            inputs.append(_file(workspace, stand_ins[name], source.connection))
        elif name in record.sources and not record.sources[name].skipped:
            inputs += _source(workspace, name, source)
    for name, report in record.outputs.items():
        if pipeline.mirror and name in record.sources:
            inputs.append(_table(workspace, workspace.connections[pipeline.mirror.connection], name.split(".")))
            parts = (report.target or "").replace('"', "").split(".")
            written[_table(workspace, workspace.connections[pipeline.to], parts)] = report.published
            continue
        flow = run.job.flows[name]
        if not report.target or report.status == "skipped":
            continue
        if flow.output.file:
            target = _file(workspace, flow.output.file, flow.output.connection)
        else:
            warehouse = workspace.connections[pipeline.to]
            target = _table(workspace, warehouse, workspace.warehouse.name_of(flow.table).replace('"', "").split("."))
            if flow.output.warehouse_sql:
                inputs += (it for it in _tables(workspace, warehouse, flow.output.warehouse_sql) if it not in written)
        written[target] = written.get(target, 0) + report.published
    outputs = [replace(it, rows=rows) for it, rows in written.items()]
    return [*map(_masked, dict.fromkeys(inputs))], [*map(_masked, outputs)]


def _masked(dataset: Dataset) -> Dataset:
    return replace(dataset, namespace=mask(dataset.namespace), name=mask(dataset.name))


def _source(workspace: Workspace, name: str, source: BaseSource) -> list[Dataset]:
    if source.path:
        return [_file(workspace, source.path, source.connection)]
    if source.list_path:
        return []
    if isinstance(source, HttpSource):
        return [_api(workspace, source)]
    if isinstance(source, QuerySource):
        tables = [*_tables(workspace, workspace.connections[source.connection], source.query)]
    else:
        tables = []
    return tables or [Dataset("loadstone", f"{workspace.job.name}.{name}")]


def _without_fallbacks(template: str) -> str:
    return re.sub(SETTING, r"${\g<setting>}", template)


def _file(workspace: Workspace, template: str, connection: str | None) -> Dataset:
    address = _without_fallbacks(template)
    if url := _URL.fullmatch(address):
        scheme, host = _SCHEMES.get(url["scheme"].lower(), url["scheme"].lower()), url["host"]
        if scheme != "file":
            return Dataset(f"{scheme}://{host}", url["path"].lstrip("/"))
        return Dataset(f"file://{host or workspace.connections[connection or 'sftp_default'].host}", url["path"])
    if address.startswith("${"):  # it may stand for a bucket as well as for a folder
        start, _, rest = address.partition("/")
        return Dataset(start, rest or "/")
    return Dataset("file", os.path.normpath(workspace.job.project.root / with_home(address)))


def _api(workspace: Workspace, source: HttpSource) -> Dataset:
    """Without its login and parameters, and without the path in its connection: each may hold a key."""
    address = re.split(r"[?#]", _without_fallbacks(source.http))[0]
    if url := _URL.fullmatch(address):
        return Dataset(f"{url['scheme']}://{url['host']}", url["path"] or "/")
    return Dataset(f"loadstone://{source.connection}" if source.connection else "loadstone", address or "/")


def _kind(connection: Connection) -> str:
    return "bigquery" if connection.kind == "google_cloud_platform" else connection.kind


def _tables(workspace: Workspace, connection: Connection, sql: str) -> Iterator[Dataset]:
    """Those that a query reads. None if it cannot be parsed."""
    kind = _kind(connection)
    code = re.sub(SETTING, _SETTING_IN_SQL, sqltext.bind(sql, dict.fromkeys(templates.WINDOW_NAMES)))
    try:
        scopes = traverse_scope(normalize_identifiers(sqlglot.parse_one(code, read=kind), dialect=kind))
    except (SqlglotError, ValueError):  # the second is for a plug-in's database, whose dialect sqlglot may lack
        return
    for table in (source for scope in scopes for source in scope.sources.values()):
        if isinstance(table, exp.Table) and isinstance(table.this, exp.Identifier):
            yield _table(workspace, connection, [part.name for part in table.parts])


def _table(workspace: Workspace, connection: Connection, parts: list[str]) -> Dataset:
    """The parts that its name lacks at the front come from the connection."""
    kind, extra = _kind(connection), connection.extra
    if kind == "bigquery":
        namespace, front = kind, [extra.get("project"), connection.schema or extra.get("dataset")]
    elif kind in DATABASES and DATABASES[kind].is_a_file:
        namespace, front = f"{kind}://{connection.file(workspace.job.project.root)}", [_SCHEMAS.get(kind)]
    else:
        host, port = connection.host or "localhost", connection.port or _PORTS.get(kind)
        if kind == "redshift" and (
            cluster := re.fullmatch(r"([^.]+)\.[^.]+\.([^.]+)\.redshift.*\.amazonaws\..*", host)
        ):
            host = ".".join(cluster.groups())
        namespace = f"{kind}://{host}:{port}" if port else f"{kind}://{host}"
        front = [connection.schema, *([_SCHEMAS[kind]] if kind in _SCHEMAS else [])]
    lacking = front[: max(0, len(front) + 1 - len(parts))]
    return Dataset(namespace, ".".join(filter(None, [*lacking, *parts])))
