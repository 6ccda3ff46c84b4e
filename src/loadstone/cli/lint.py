"""`loadstone lint`."""

from loadstone.errors import Invalid, counted


def lint() -> None:
    """Check every pipeline, and its SQL where the columns are declared. It needs no connection and reads no data."""
    from loadstone.diagnostics.empty_run import run_on_no_rows
    from loadstone.spec.project import Project

    project = Project.find()
    _ = project.settings  # a wrong loadstone.yaml is told once, not with each pipeline
    jobs, broken = project.lint()
    problems = [problem for each in [*broken.values(), *map(run_on_no_rows, jobs.values())] for problem in each]
    if problems:
        raise Invalid(*problems)
    print(f"{counted(len(jobs), 'pipeline')} checked, and no problem found.")
