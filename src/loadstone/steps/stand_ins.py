"""A file that `--source` puts in a source's place. It replaces all of the source's rows, so it must be whole."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from loadstone.errors import Blocked
from loadstone.ledger import StandIn
from loadstone.ports.reading import Chunk, Part
from loadstone.records import REJECT_HEADERS
from loadstone.spec.project import Job
from loadstone.workspace.manifests import Request


def stand_in_of(request: Request, source: str, parts: Sequence[Part]) -> StandIn:
    """Raises Blocked if a delivery is to be rebuilt from it, and it now holds something else."""
    digests = " ".join(part.digest() for part in parts if part.digest)
    found = StandIn(path=request.files[source], digest=hashlib.sha256(digests.encode()).hexdigest())
    if request.file_digests.get(source, found.digest) != found.digest:
        raise Blocked(
            f"The window {request.window} was loaded from {found.path}, which has changed since.",
            hint=f"Put that file back, or first run that window again: with --source {source}=FILE, or without.",
        )
    return found


def refusing_rejects(job: Job, source: str, parts: Sequence[Part]) -> list[Part]:
    """The parts, which block on a file from `rejects --csv` if its few rows would replace the good ones."""
    flows = [flow for flow in job.flows.values() if flow.output.publish and source in flow.sources]
    if all(flow.mode.only_adds(flow) for flow in flows):
        return list(parts)
    return [replace(part, chunks=partial(_chunks, part)) for part in parts]


def _chunks(part: Part) -> Iterator[Chunk]:
    for chunk in part.chunks():
        if not set(REJECT_HEADERS).isdisjoint(chunk.rows.column_names):
            raise Blocked(
                "This file holds only rejected rows, which would take the place of the good ones, or later come twice.",
                hint="Fix them in the whole file, and run that.",
                where=part.name,
            )
        yield chunk
