"""The commands that messages, `status`, the report and alerts tell a person to run, from the project's folder."""

import shlex

from loadstone.records import Asked, RunRecord
from loadstone.windows import Window


def rerun(record: RunRecord) -> str:
    """Repeats that run as it was asked for: its window, its `--source` files and what it was allowed."""
    name, asked, window = record.pipeline, record.asked or Asked(), record.window.id
    if asked.undo:
        return _command("undo", name)
    if asked.full_refresh and asked.has_range:
        return _backfill(name, asked.named or [window], *_permissions(asked), kind="--full-refresh")
    if asked.full_refresh:
        words = ["--full-refresh", *(["--date", asked.named[0]] if asked.named else [])]
        words += (word for table in asked.only for word in ("--only", table))
    elif asked.stale:
        return _rerun_stretch([record])
    else:
        words = ["--redo", asked.redo] if asked.redo else ["--date", window]
        words += [word for source, file in asked.files.items() for word in ("--source", f"{source}={file}")]
    return _command("run", name, *words, *_permissions(asked))


def rerun_all(records: list[RunRecord]) -> list[str]:
    """As few commands as repeat these runs and no others. They come oldest window first."""
    stretches: list[list[RunRecord]] = []
    for record in records:
        last = stretches[-1][-1] if stretches else None
        if last and last.window.end == record.window.start and _is_plain(record) and last.asked == record.asked:
            stretches[-1].append(record)
        else:
            stretches.append([record])
    return [*dict.fromkeys(_rerun_stretch(each) if each[1:] else rerun(each[0]) for each in stretches)]


def run(pipeline: str) -> str:
    return _command("run", pipeline)


def run_window(pipeline: str, window: Window) -> str:
    return _command("run", pipeline, "--date", window.id)


def run_downstream(pipeline: str, first: Window, last: Window) -> str:
    if first == last:
        return _command("run", pipeline, "--date", first.id, "--downstream")
    return _command("backfill", pipeline, "--from", first.id, "--to", last.id, "--downstream")


def redo(pipeline: str, run_id: str) -> str:
    return _command("run", pipeline, "--redo", run_id)


def rejects(pipeline: str, run_id: str, *, as_csv: bool = False) -> str:
    return _command("rejects", pipeline, "--run", run_id, *(["--csv", "rejects.csv"] if as_csv else []))


def see_rejects(pipeline: str, run_id: str) -> str:
    """The start of a hint. It holds only while the store keeps the run."""
    return f"See them with `{rejects(pipeline, run_id)}`. "


def fill_gaps(pipeline: str, first: Window, last: Window) -> str:
    return _backfill(pipeline, [first.id, last.id], "--missing")


def rebuild_stale(pipeline: str) -> str:
    return _command("backfill", pipeline, "--stale")


def refresh(pipeline: str, window: Window | None = None) -> str:
    """It reads the windows that are loaded, and this one."""
    return _command("run", pipeline, "--full-refresh", *(["--date", window.id] if window else []))


def refresh_by_range(pipeline: str) -> str:
    """For the user to fill in."""
    return _backfill(pipeline, ["FIRST", "LAST"], kind="--full-refresh")


def adopt(pipeline: str) -> str:
    return _command("run", pipeline, "--adopt")


def verify(pipeline: str, *, repair: bool = False) -> str:
    return _command("verify", pipeline, *(["--repair"] if repair else []))


def status(pipeline: str) -> str:
    return _command("status", pipeline)


def report(pipeline: str) -> str:
    return _command("report", pipeline)


def _is_plain(record: RunRecord) -> bool:
    asked = record.asked
    return asked is None or not (asked.files or asked.redo or asked.full_refresh)


def _rerun_stretch(records: list[RunRecord]) -> str:
    asked, windows = records[0].asked or Asked(), [each.window.id for each in records]
    return _backfill(records[0].pipeline, windows, *_permissions(asked), kind="--stale" if asked.stale else None)


def _permissions(asked: Asked) -> list[str]:
    given = {"--adopt": asked.adopt, "--allow-shrink": asked.allow_shrink, "--allow-repeats": asked.allow_repeats}
    return [flag for flag, is_given in given.items() if is_given]


def _backfill(pipeline: str, window_ids: list[str], *flags: str, kind: str | None = None) -> str:
    stretch = ["--from", window_ids[0], "--to", window_ids[-1]]
    return _command("backfill", pipeline, *([kind] if kind else []), *stretch, *flags)


def _command(*words: str) -> str:
    return shlex.join(["loadstone", *words])
