import pytest
from support.mail import Certificate, MailCatcher, Webhook


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    return Certificate(tmp_path_factory.mktemp("certificate"))


@pytest.fixture
def catcher(project):
    with MailCatcher() as catcher:
        project.connect("smtp_default", catcher.connection())
        yield catcher


@pytest.fixture
def webhook():
    with Webhook() as webhook:
        yield webhook
