"""What each step leaves in the store for the steps after it. A manifest is written last, and vouches for the rest."""

from datetime import UTC, datetime

from pydantic import Field

from loadstone.errors import Problem
from loadstone.ledger import Entry, FileHead, Head, StandIn
from loadstone.ledger.bookmark import Bookmark
from loadstone.ledger.identity import Present
from loadstone.ledger.intake import Intake
from loadstone.modes.base import Consent
from loadstone.modes.fitting import Staged
from loadstone.ports.staged import Evidence
from loadstone.records import Asked, OutputReport, SourceReport
from loadstone.rows.relation import Relation
from loadstone.spec.project import Job
from loadstone.stored import Stored
from loadstone.windows import Window

WAIT, BEGIN, VALIDATE, TRANSFORM, LOAD = "wait", "begin", "validate", "transform", "load"
SHARE = "share."
"""How the name of a step begins that reads one worker's share of a source."""
AHEAD = "ahead.json"
"""In a run's folder: its `StagedAhead`."""


class StagedAhead(Stored):
    """The manifests of a run that was staged before its turn. Nobody else needs them sooner, so they share a file."""

    manifests: dict[str, str]
    """As JSON, by their steps."""


def extract_step(source: str) -> str:
    return f"extract.{source}"


def split_step(source: str) -> str:
    return f"split.{source}"


def then_step(index: int) -> str:
    return f"then.{index + 1}"


class Request(Asked):
    """All that a run is asked to do."""

    window: Window
    dry_run: bool = False
    shows_difference: bool = True
    """For a dry run. Comparing reads each changed table whole."""
    reads_whole: list[str] = []
    """For a mirror's repair: the tables of which all rows are read, and compared with the copy's."""
    is_verifying: bool = False
    """What would block a run then only blocks a repair."""
    verifies: list[str] = []
    """For `verify`: the outputs whose loaded rows are read again."""
    is_next_run: bool = False
    """For `verify`: whether it reads instead what the cursors' next run would."""
    spared: list[str] = []
    """The outputs that a backfill leaves as they are, since their sources cannot give this window again."""
    is_following: bool = False
    """Whether an upstream's load has set it off. It then spares such outputs too."""
    leaves_new_files: bool = False
    """For `verify`: whether files that came or changed since the last run are left to the next one."""
    file_digests: dict[str, str] = {}
    """What a file of `files` must hold, where a delivery is rebuilt from it."""
    airflow_run_id: str | None = None
    times_cleared: int = 0
    """How often tasks of that Airflow run had been cleared when this run began."""

    def reading(self, source: str, file: StandIn) -> "Request":
        """The same, with a file in a source's place that must still hold what it did."""
        digests = self.file_digests | ({source: file.digest} if file.digest else {})
        return self.model_copy(update={"files": self.files | {source: file.path}, "file_digests": digests})

    @property
    def rereads(self) -> bool:
        return self.is_verifying and not self.is_next_run

    @property
    def consent(self) -> Consent:
        return Consent(self.adopt, self.allow_shrink, self.allow_repeats, self.full_refresh, self.has_range)


class Manifest(Stored):
    attempt: str = ""
    at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    """When the attempt began."""
    inputs: dict[str, str] = {}
    """The attempt of each earlier step that this one built on."""
    exit_code: int = 0
    problems: list[Problem] = []
    warnings: list[Problem] = []
    sources: dict[str, SourceReport] = {}
    outputs: dict[str, OutputReport] = {}
    reject_files: list[str] = []
    committed: bool = False


class Heads(Stored):
    """A ledger's entry without its deliveries, which would be stored again with every run."""

    head: Head | None = None
    file_head: FileHead | None = None


class Begun(Manifest):
    request: Request | None = None
    is_latest: bool = False
    definition: str = ""
    """A digest of the sources and outputs as they were defined."""
    recipes: dict[str, str] = {}
    """Each published output's. An edit while the run goes on then counts as one after it."""
    hash_key: str | None = None
    """The fingerprint of the key for `hash` columns."""
    ledger: dict[str, Heads] = {}
    """What the ledger held for each published output."""
    previous_counts: dict[str, int] = {}

    def heads_of(self, source: str, job: Job) -> dict[str, Head | None]:
        """For each published output that reads a source."""
        return {name: it.head for name, it in self.ledger.items() if source in job.flows[name].sources}

    def headers_of(self, source: str, job: Job) -> frozenset[str]:
        """Those that the source's loaded files had. A source that was pointed at other files starts anew."""
        heads, files = self.heads_of(source, job).values(), files_of(source, job)
        return frozenset(each for head in heads if head for each in head.headers.get(files, ()))


def files_of(source: str, job: Job) -> str:
    """The key of `Head.headers`."""
    return f"{source} {job.pipeline.sources[source].path or ''}"


class Extracted(Manifest):
    rows: Relation | None = None
    unread: list[str] = []
    """The columns that were checked and then left out of `rows`, as nothing reads them."""
    intakes: dict[str, Intake] = {}
    """The files that each output needs of an `only_new` source."""
    position: Bookmark | None = None
    other_keys: Relation | None = None
    """For `delete_missing`: the keys of the rows that its cursor has passed over."""
    descent: Relation | None = None
    """For a source within another: the PART and LINE of each parent's first record, with the PARENT_LINE."""
    stand_in: StandIn | None = None
    headers: list[str] = []
    has_all_parts: bool = False
    """Whether it is known that no day's file was skipped."""


class Split(Manifest):
    shares: list[list[str]] = []
    """The files to read, in their order."""
    present: Present | None = None
    """The files of an `only_new` source, if any is new."""
    ledger: dict[str, Entry] | None = None
    """The entries by which those were chosen."""
    aside: dict[str, Problem] = {}


class Shared(Extracted):
    """What one share of a source's files gave."""

    cells: dict[str, str] = {}
    """The digest of each `only_new` file's cells, by that of its bytes."""
    precedents: dict[str, Evidence] = {}
    unsettled: str | None = None
    """Why these files cannot be read apart from the others."""


class Transformed(Manifest):
    definition: str = ""
    """A digest of the outputs as they were defined."""
    built: dict[str, Relation] = {}
    """The rows of each output that was built, in the order of its query."""
    staged: dict[str, Staged] = {}
    """The published outputs that were not skipped. One with `warehouse_sql` has no rows here."""
