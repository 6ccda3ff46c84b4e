"""`loadstone test` for pytest."""

from contextlib import AbstractContextManager
from pathlib import Path

from loadstone.frozen import frozen
from loadstone.spec.pipeline import Pipeline
from loadstone.spec.project import Project
from loadstone.trials.script import Script, scripts_of
from loadstone.trials.trial import Trial, on_trial, play


def trial(
    pipeline: str | Pipeline, *, project: Path | str = ".", on: str | None = None
) -> AbstractContextManager[Trial]:
    """A scratch warehouse and store for the runs of one test. `on` is as `loadstone test --on`."""
    return on_trial(Project.find(project).job(pipeline), on)


@frozen
class WrittenTest:
    script: Script

    def run(self, *, on: str | None = None) -> None:
        """Raises an AssertionError with the rows that differ."""
        play(self.script, on)

    def __str__(self) -> str:
        return f"{self.script.job.name}: {self.script.name}"


def written_tests(pipeline: str | None = None, *, project: Path | str = ".") -> list[WrittenTest]:
    """Those in the project's tests/ folder, for `pytest.mark.parametrize`."""
    return [WrittenTest(script) for script in scripts_of(Project.find(project), pipeline)]
