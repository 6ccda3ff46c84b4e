"""One running Airflow for all the tests that need one. Each test adds pipelines of its own to it."""

import pytest
from support.airflow import Up
from support.mail import MailCatcher, Webhook
from support.project import ScratchProject


@pytest.fixture(scope="session")
def catcher():
    with MailCatcher() as server:
        yield server


@pytest.fixture(scope="session")
def webhook():
    with Webhook() as server:
        yield server


@pytest.fixture(scope="module")
def up(tmp_path_factory, catcher):
    project = ScratchProject(tmp_path_factory.mktemp("up"))
    project.connect("smtp_default", catcher.connection())
    with Up(project) as running:
        yield running


@pytest.fixture
def mails(catcher):
    """The mails about one pipeline, which each test sends to that pipeline's name."""
    return lambda name: [mail for mail in catcher.mails if mail.to == [f"{name}@example.com"]]
