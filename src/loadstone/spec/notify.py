"""The `notify` key: who is told, and how."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, field_validator, model_validator

from loadstone.spec import templates
from loadstone.spec.values import Model, Names, Templates, listed

CHAT_SERVICES = ("slack", "teams", "webhook")
DEFAULT_SMTP = "smtp_default"


def _secret_url(reference: str) -> str:
    if not re.fullmatch(r"[\w.-]+|\$\{\w+\}", reference):
        raise ValueError("a webhook's URL is a secret. Name the connection that holds it, or a setting as ${NAME}.")
    return reference


SecretUrl = Annotated[str, AfterValidator(_secret_url)]


class Recipient(Model):
    """Where an alert goes."""

    email: Templates = []
    """Addresses to mail."""
    connection: str = DEFAULT_SMTP
    """The Airflow connection of the SMTP server."""
    attach: Names = []
    """Outputs that the mail of a good run shows as tables and attaches as CSV."""
    slack: SecretUrl | None = None
    """The connection, or the ${NAME} setting, that holds the URL of a Slack incoming webhook."""
    teams: SecretUrl | None = None
    """The connection, or the ${NAME} setting, that holds the URL of a Teams workflow's webhook."""
    webhook: SecretUrl | None = None
    """The connection, or the ${NAME} setting, that holds a URL to post JSON to."""

    @field_validator("email")
    @classmethod
    def _are_addresses(cls, addresses: list[str]) -> list[str]:
        for address in addresses:
            if "@" not in address and templates.without_settings(address) == address:
                raise ValueError(
                    f"`{address}` is no e-mail address. Write name@example.com, or a setting as ${{NAME}}."
                )
        return addresses

    @model_validator(mode="after")
    def _keys_fit_together(self) -> Self:
        if not self.email and not self.chats:
            raise ValueError(f"needs {listed(['email', *CHAT_SERVICES])}.")
        if not self.email and (self.attach or self.connection != DEFAULT_SMTP):
            raise ValueError("`attach` and `connection` are for `email`. Add it, or remove them.")
        return self

    @property
    def chats(self) -> list[tuple[str, str]]:
        """Each chat service that is named, with what holds its URL."""
        return [(service, getattr(self, service)) for service in CHAT_SERVICES if getattr(self, service)]


class Notify(Model):
    """Who is told how a run ended."""

    failure: list[Recipient] = []
    """Told when a run is blocked, or has failed its last try, and by `up` when the pipeline cannot run."""
    warning: list[Recipient] = []
    """Told when a run ends well, but with warnings or rejected rows."""
    success: list[Recipient] = []
    """Told when a run publishes."""

    @field_validator("failure")
    @classmethod
    def _has_nothing_attached(cls, recipients: list[Recipient]) -> list[Recipient]:
        if any(recipient.attach for recipient in recipients):
            raise ValueError("a run that fails has no outputs to `attach`. Move the key under `success`.")
        return recipients
