"""A `then` step, which runs after the commit."""

from typing import Self

from pydantic import model_validator

from loadstone.spec.values import Function, Model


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
