"""`loadstone deploy`."""

import os
from typing import TYPE_CHECKING, Annotated

import typer

from loadstone.cli.common import connections_of, console, told_plainly

if TYPE_CHECKING:
    from loadstone.connections import Connections
    from loadstone.deploy.files import Writer
    from loadstone.spec.project import Project

app = typer.Typer(no_args_is_help=True, help="Write the files that run this project in containers.")


@app.command()
@told_plainly
def compose(
    celery: Annotated[bool, typer.Option("--celery", help="Run the tasks on Celery workers, with Redis.")] = False,
) -> None:
    """Write compose.yaml, a Dockerfile and new secrets, for `docker compose up`. Secrets and edited files are kept."""
    from loadstone.airflow_home.home import USER, new_keys
    from loadstone.deploy.compose import SECRETS, Compose
    from loadstone.local_airflow import dag_files
    from loadstone.local_airflow.container.settings import ADMIN_PASSWORD, IN_CONTAINERS, WITH_CELERY
    from loadstone.spec.project import Project

    project = Project.find()
    deployment = Compose(project, _local_connections(project), celery)
    _report(deployment.write(IN_CONTAINERS | (WITH_CELERY if celery else {}), new_keys()))
    dag_files.sync(project)
    print("Next: docker compose up")
    print(f"  Airflow    http://localhost:8080, as {USER} with the {ADMIN_PASSWORD} in {SECRETS}")
    print("  mail       http://localhost:8025 catches the alerts, unless .env defines smtp_default")
    if not deployment.has_own_warehouse:
        print("  warehouse  a new, empty PostgreSQL database, in the place of warehouse.duckdb")


@app.command()
@told_plainly
def ecs() -> None:
    """Write a CloudFormation stack for AWS Fargate, a Dockerfile, and the script that deploys them."""
    from loadstone.deploy.ecs import SCRIPT, write_ecs
    from loadstone.local_airflow import dag_files
    from loadstone.local_airflow.container.settings import IN_CONTAINERS, WITH_CELERY
    from loadstone.spec.project import Project

    project = Project.find()
    _report(write_ecs(project, _local_connections(project), IN_CONTAINERS | WITH_CELERY))
    dag_files.sync(project)
    print("Next, with Docker and the AWS CLI:")
    print(f"  sh {SCRIPT} STACK DomainName=HOST CertificateArn=ARN AllowedAddresses=CIDR,CIDR")


def _local_connections(project: "Project") -> "Connections":
    """A secrets backend is not asked: what it holds comes along, and it may be out of this machine's reach."""
    from loadstone.connections import Connections

    return Connections() if os.environ.get("AIRFLOW__SECRETS__BACKEND") else connections_of(project)


def _report(writer: "Writer") -> None:
    from loadstone.report.terminal import print_problems

    for name in dict.fromkeys(writer.written):
        print(f"wrote {name}")
    print_problems(console(errors=True), writer.warnings, warning=True)
