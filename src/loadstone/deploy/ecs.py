"""AWS Fargate, by CloudFormation. The workers share nothing but a bucket and a database."""

from collections.abc import Mapping
from dataclasses import replace

from loadstone.connections import WAREHOUSE, Connection, Connections
from loadstone.deploy.files import Writer
from loadstone.deploy.image import write_image
from loadstone.deploy.needs import stranded
from loadstone.errors import Invalid
from loadstone.spec import templates
from loadstone.spec.project import SETTINGS, Project
from loadstone.spec.workers import STORE

SCRIPT = "deploy/ecs/deploy.sh"
_STACK_STORE = "s3://the-bucket-of-the-stack"


def write_ecs(project: Project, connections: Connections, settings: Mapping[str, str]) -> Writer:
    store = _STACK_STORE if f"${{{STORE}" in project.settings.store else project.settings.store
    if "://" not in templates.render(store):
        message = f"The store {store} is a local folder, but workers on Fargate share no disk."
        raise Invalid(message, hint="Remove `store` to use the stack's bucket, or name a bucket.", where=SETTINGS)
    writer = Writer(project.root)
    write_image(writer)
    writer.add_lines("deploy/.gitattributes", {"*.sh text eol": "*.sh text eol=lf"})
    writer.render("deploy/ecs/stack.yaml", settings=settings)
    writer.render("deploy/ecs/uploads.yaml")
    writer.render(SCRIPT)

    def in_the_stack(name: str) -> Connection | None:
        return Connection(name, "postgres") if name == WAREHOUSE else connections.find(name)

    for problem in stranded(project.lint()[0].values(), Connections(in_the_stack, airflow_first=True), store, []):
        writer.warnings.append(replace(problem, message=f"Runs on Fargate will be refused: {problem.message}"))
    return writer
