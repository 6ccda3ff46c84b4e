"""The commands that messages, `status`, the report and alerts tell a person to run, from the project's folder."""

import shlex

from loadstone.records import Asked, RunRecord
from loadstone.windows import Window


def rerun(record: RunRecord) -> str:
    """Repeats that run as it was asked for: its window, its `--source` files and what it was allowed."""
    name, asked = record.pipeline, record.asked or Asked()
    if asked.full_refresh and asked.has_range:
        words = ["backfill", name, "--full-refresh", *_range(asked.named or [record.window.id])]
    elif asked.full_refresh:
        words = ["run", name, "--full-refresh", *(["--date", asked.named[0]] if asked.named else [])]
    elif asked.stale:
        words = ["backfill", name, "--stale", *_range([record.window.id])]
    else:
        words = ["run", name, *(["--redo", asked.redo] if asked.redo else ["--date", record.window.id])]
        words += [word for source, file in asked.files.items() for word in ("--source", f"{source}={file}")]
    return _command(*words, *_permissions(asked))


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


def rejects(pipeline: str, run_id: str, *, as_csv: bool = False) -> str:
    return _command("rejects", pipeline, "--run", run_id, *(["--csv", "rejects.csv"] if as_csv else []))


def see_rejects(pipeline: str, run_id: str) -> str:
    """The start of a hint. It holds only while the store keeps the run."""
    return f"See them with `{rejects(pipeline, run_id)}`. "


def fill_gaps(pipeline: str, first: Window, last: Window) -> str:
    return _command("backfill", pipeline, *_range([first.id, last.id]), "--missing")


def rebuild_stale(pipeline: str) -> str:
    return _command("backfill", pipeline, "--stale")


def _is_plain(record: RunRecord) -> bool:
    asked = record.asked
    return asked is None or not (asked.files or asked.redo or asked.full_refresh)


def _rerun_stretch(records: list[RunRecord]) -> str:
    asked, windows = records[0].asked or Asked(), _range([each.window.id for each in records])
    return _command(
        "backfill", records[0].pipeline, *(["--stale"] if asked.stale else []), *windows, *_permissions(asked)
    )


def _permissions(asked: Asked) -> list[str]:
    given = {"--adopt": asked.adopt, "--allow-shrink": asked.allow_shrink, "--allow-repeats": asked.allow_repeats}
    return [flag for flag, is_given in given.items() if is_given]


def _range(window_ids: list[str]) -> list[str]:
    return ["--from", window_ids[0], "--to", window_ids[-1]]


def _command(*words: str) -> str:
    return shlex.join(["loadstone", *words])
