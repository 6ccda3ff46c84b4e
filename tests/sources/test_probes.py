from datetime import UTC, datetime

import pytest
from support.api import Reply

from loadstone.connections import Connections
from loadstone.errors import LoadstoneError
from loadstone.ports.reading import Reading, open_source
from loadstone.sources.http.spec import HttpSource
from loadstone.sources.query.spec import QuerySource
from loadstone.spec.project import Project
from loadstone.user_code import RunContext
from loadstone.windows import Calendar


@pytest.fixture
def reading(project, tmp_path):
    run = RunContext("p", "probe", Calendar().latest_closed(datetime.now(UTC)), Connections(), project.root)
    return Reading("s", Project(project.root), run, tmp_path)


def test_an_api_is_asked_once(api, reading):
    spec = HttpSource(http=f"{api.url}/a", records="r", next="next")
    api.on("/a", {"r": [{"id": 1}], "next": "/b"}, Reply({}, 503))
    open_source(spec, reading).probe()
    with pytest.raises(LoadstoneError, match="503"):
        open_source(spec, reading).probe()
    assert len(api.asked) == 2


def test_a_query_is_planned_but_not_run(postgres_url, reading, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_SHOP", postgres_url)
    sql = "select 1 / (n - 1) as id from generate_series(1, 2) as n where now() > $start"
    open_source(QuerySource(query=sql, connection="shop", cursor="id"), reading).probe()
    with pytest.raises(LoadstoneError, match="`cursor` names `changed`"):
        open_source(QuerySource(query=sql, connection="shop", cursor="changed"), reading).probe()
    with pytest.raises(LoadstoneError, match="missing_table"):
        open_source(QuerySource(query="select * from missing_table", connection="shop"), reading).probe()
