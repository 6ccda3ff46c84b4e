"""Addresses in a running Airflow: of its own pages, and of those that `airflow/report_app.py` serves."""

from typing import TYPE_CHECKING
from urllib.parse import quote, urlencode

from loadstone.frozen import frozen

if TYPE_CHECKING:
    from loadstone.records import RunRecord

PREFIX = "/loadstone"


@frozen
class Links:
    airflow: str
    """Its URL, or only the path of that, with no slash at the end."""

    @property
    def report(self) -> str:
        return f"{self.airflow}{PREFIX}/"

    def pipeline(self, name: str) -> str:
        return f"{self.report}?{urlencode({'dag': name})}"

    def run(self, record: "RunRecord") -> str:
        return self._of_run("", record)

    def rejects(self, record: "RunRecord", page: int = 1) -> str:
        return self._of_run("rejects", record) + (f"&page={page}" if page > 1 else "")

    def rejects_csv(self, record: "RunRecord") -> str:
        return self._of_run("rejects.csv", record)

    def dag(self, name: str) -> str:
        return f"{self.airflow}/dags/{quote(name)}"

    def dag_run(self, name: str, airflow_run_id: str) -> str:
        return f"{self.dag(name)}/runs/{quote(airflow_run_id, safe='')}"

    def login(self, then: str) -> str:
        return f"{self.airflow}/api/v2/auth/login?{urlencode({'next': then})}"

    def _of_run(self, path: str, record: "RunRecord") -> str:
        return f"{self.report}{path}?{urlencode({'dag': record.pipeline, 'run': record.id})}"
