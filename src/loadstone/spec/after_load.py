"""What happens once a run has ended: follow-up steps and alerts."""

from typing import Self

from pydantic import model_validator

from loadstone.spec.values import Function, Model, Names, Templates


class FollowUp(Model):
    """A step that runs after the commit, at least once."""

    python: Function | None = None
    """A function, as file.py:function. It is called with the run."""
    shell: str | None = None
    """A command. The run's values reach it through its environment."""

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if (self.python is None) == (self.shell is None):
            raise ValueError("needs exactly one of `python` or `shell`.")
        return self


class Recipient(Model):
    """Where an alert goes."""

    email: Templates = []
    """Addresses to mail."""
    attach: Names = []
    """Outputs that a success mail shows as tables and attaches as CSV."""


class Notify(Model):
    """Who is told how a run ended."""

    failure: list[Recipient] = []
    """Told when a run is blocked, or has failed its last try."""
    warning: list[Recipient] = []
    """Told when a run ends well, but with warnings or rejected rows."""
    success: list[Recipient] = []
    """Told when a run publishes."""
