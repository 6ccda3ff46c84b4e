"""Docker Compose on one host. Every container sees the project's folder."""

import secrets
from collections.abc import Iterator, Mapping

from dotenv import dotenv_values

from loadstone.connections import WAREHOUSE, Connections, variable_for
from loadstone.deploy.docker_user import user_for
from loadstone.deploy.files import Writer
from loadstone.deploy.image import write_image
from loadstone.deploy.needs import connections_named, stranded
from loadstone.errors import Problem
from loadstone.frozen import frozen
from loadstone.spec.project import STATE, Project

SECRETS = "deploy/secrets.env"
_PASSWORDS = [f"LOADSTONE_{name}_PASSWORD" for name in ("ADMIN", "DATABASE", "WAREHOUSE", "REDIS")]
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")


@frozen
class Compose:
    project: Project
    connections: Connections
    celery: bool

    @property
    def has_own_warehouse(self) -> bool:
        return variable_for(WAREHOUSE) in self._dotenv()

    def write(self, settings: Mapping[str, str], keys: Mapping[str, str]) -> Writer:
        """Takes Airflow's settings, and new keys for it, which are used only if it has none yet."""
        writer = Writer(self.project.root)
        writer.add_lines("deploy/.gitignore", {"secrets.env": "secrets.env"})
        made = {**{name: secrets.token_hex(16) for name in _PASSWORDS}, **keys}
        writer.add_lines(SECRETS, {name: f"{name}={value}" for name, value in made.items()}, 0o600)
        write_image(writer)
        # The records of runs that loaded warehouse.duckdb would claim windows that the new warehouse lacks.
        store = None if self.has_own_warehouse else f"{STATE}/compose-store"
        user = user_for(self.project.root)
        writer.render("compose.yaml", celery=self.celery, settings=settings, store=store, user=user)
        writer.warnings += self._out_of_reach()
        return writer

    def _dotenv(self) -> dict[str, str | None]:
        return dotenv_values(self.project.root / ".env", interpolate=False, encoding="utf-8-sig")

    def _out_of_reach(self) -> Iterator[Problem]:
        jobs, in_dotenv = self.project.lint()[0].values(), self._dotenv()
        for problem in stranded(jobs, self.connections, self.project.settings.store, [self.project.root]):
            hint = "Move it there, or mount it in compose.override.yaml."
            yield Problem(
                "This lies outside the project's folder, which is all that containers see.", hint, problem.where
            )
        for name, connection in connections_named(jobs, self.connections).items():
            if variable_for(name) not in in_dotenv:
                hint = f"Put {variable_for(name)} in .env, or add it in the new Airflow's UI."
                yield Problem(f"The connection `{name}` is not in .env, so it does not come along.", hint)
            elif connection.host in _THIS_MACHINE:
                hint = "Name the host `host.docker.internal`, and see that the server listens for containers."
                yield Problem(f"The connection `{name}` names {connection.host}, which there is the container.", hint)
