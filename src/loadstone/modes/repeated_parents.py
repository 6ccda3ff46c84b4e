"""For `mode: children`: where a parent's record comes several times, finds the one whose inner records count.

APIs repeat records at the edges of pages, and give one again that changes during a read. A row of a source `within`
another is traced to its record by their lines, as the outputs' queries no longer show which record it came with.
"""

from typing import TYPE_CHECKING

from loadstone.frozen import frozen
from loadstone.rows.staged import LINE, PARENT_LINE, PART
from loadstone.spec.key_lineage import copied_from
from loadstone.spec.lineage import Flow
from loadstone.spec.queries import query_facts
from loadstone.sqltext import quote

if TYPE_CHECKING:
    from loadstone.modes.fitting import Fitting
    from loadstone.rows.relation import Relation

_RECORD = "_loadstone_record"
_OF_RECORD = f"r.{PART} = p.{PART} and r.{_RECORD} = p.{LINE}"


def winning_rows(at: "Fitting", parent: "Fitting", own_key: list[str]) -> dict[str, "Relation"]:
    """The family's sources without the records that lose and all within those. Empty if there is nothing to choose."""
    if not (family := _family_of(at, parent)):
        _refuse_hidden_repeats(at, parent)
    if not (family and (repeats := family.repeats())):
        return {}
    records = repeats.sql(at.fetch, PART, LINE)
    family.refuse_ties(records, own_key)
    last = f"row_number() over (partition by parent order by may_win desc, {PART} desc, {LINE} desc) = 1"
    losers = f"from ({records}) qualify not (may_win and {last})"
    return {
        name: at.keep(
            f"select r.* exclude ({_RECORD}) from ({family.traced(name)}) as r anti join ({losers}) as p "
            f"on {_OF_RECORD} order by r.{PART}, r.{LINE}",
            by_part=True,
        )
        for name in family.among(at.flow.needs | parent.flow.needs)
    }


@frozen
class _Family:
    at: "Fitting"
    parent: "Fitting"
    source: str
    """The one whose records become the parent's rows."""
    rows: "Relation"
    copies: dict[str, str]
    """Its columns, by the names that the parent has copied them to."""
    key: list[str]
    """The parent's."""

    def among(self, names: frozenset[str]) -> list[str]:
        lineage = self.at.job.pipeline.lineage
        return [it for it in sorted(names) if self.source in lineage(it) and self.at.source_rows(it)]

    def repeats(self) -> "Relation | None":
        """The records that share a key, and whether each may be the one that gave the parent's winning row."""
        at, rows = self.at, self.rows.sql(self.at.fetch, PART, LINE)
        key = [f"s.{quote(self.copies[it])}" for it in self.key]
        # Each new file is a delivery of its own, and the mode chooses among those.
        parent = ", ".join([*key, *([f"s.{PART}"] if self.parent.staged.intake else [])])
        if at.count(f"select distinct {parent} from ({rows}) as s") == self.rows.count:
            return None
        same_key = " and ".join(f"{its} = w.{quote(name)}" for its, name in zip(key, self.key, strict=True))
        fits = " and ".join(f"s.{quote(its)} is not distinct from w.{quote(name)}" for name, its in self.copies.items())
        none_fits = f"not bool_or({fits}) over (partition by {', '.join(key)})"
        return at.keep(
            f"select s.{PART}, s.{LINE}, {', '.join(f'{it} as key_{index}' for index, it in enumerate(key))}, "
            f"dense_rank() over (order by {parent}) as parent, "
            f"w.{quote(self.key[0])} is not null and (({fits}) or {none_fits}) as may_win "
            f"from ({rows}) as s left join ({self.parent.rows.sql(at.fetch)}) as w on {same_key} "
            f"qualify count(*) over (partition by {parent}) > 1",
            by_part=True,
        )

    def refuse_ties(self, records: str, own_key: list[str]) -> None:
        """Records that may all have won must be alike in what the children are built from."""
        at, name = self.at, self.parent.flow.name
        # Such a query may make one parent of records that are no versions of each other.
        may_combine = _fold_rows(at.job.builders_of(self.parent.flow))
        same_key = " and ".join(f"c.{it} = tie.key_{index}" for index, it in enumerate(own_key))
        for source in self.among(at.flow.own_sources | ({self.source} if may_combine else set())):
            rows = at.source_rows(source)
            assert rows
            values = ", ".join([f"r.{LINE} is null", *(f"r.{quote(it)}" for it in rows.columns)])
            contents = (
                f"select p.*, list_sort(list(row({values}))) as content from ({records}) as p "
                f"left join ({self.traced(source)}) as r on {_OF_RECORD} where p.may_win group by all"
            )
            ties = f"from ({contents}) qualify min(content) over (partition by parent) is distinct from content"
            at.forbid(
                f"select c.* from ({at.rows.sql(at.fetch)}) as c semi join ({ties}) as tie on {same_key}",
                f"whose parent comes several times with other rows of `{source}`, and nothing tells which time counts",
                f"Let `{name}` select a column of `{self.source}` that tells them apart, and name it in `latest_by`. "
                "If a record has changed during the read, run again.",
                "parent_key",
            )

    def traced(self, name: str) -> str:
        """A source's rows, each with the line of the record that it is, or is within."""
        at, rows, lineage = self.at, self.at.source_rows(name), self.at.job.pipeline.lineage(name)
        assert rows
        sql = rows.sql(at.fetch, PART, LINE, f"{LINE} as {_RECORD}")
        for each in lineage[: lineage.index(self.source)]:
            descent = at.source_descent(each)
            assert descent
            sql = (
                f"select r.* replace (d.{PARENT_LINE} as {_RECORD}) from ({sql}) as r asof join "
                f"({descent.sql(at.fetch, PART, LINE)}) as d on r.{PART} = d.{PART} and r.{_RECORD} >= d.{LINE}"
            )
        return sql


def _family_of(at: "Fitting", parent: "Fitting") -> _Family | None:
    """None unless the parent's key is copied from a source that the children's are within, with a line to a record."""
    job, key = at.job, [parent.column(it, "key") for it in parent.flow.output.key]
    above = {it for name in at.flow.own_sources for it in job.pipeline.lineage(name)[1:]}
    for source in sorted(above & parent.flow.own_sources):
        if not (rows := at.source_rows(source)):
            continue
        origins = {it: copied_from(it, parent.flow.name, job.pipeline, job.flows) for it in parent.rows.columns}
        copies = {name: its for name, it in origins.items() if it and it[0] == source and (its := rows.column(it[1]))}
        lines = f"select distinct {PART}, {LINE} from ({rows.sql(at.fetch, PART, LINE)})"
        if copies.keys() >= set(key) and at.count(lines) == rows.count:
            return _Family(at, parent, source, rows, copies, key)
    return None


def _refuse_hidden_repeats(at: "Fitting", parent: "Fitting") -> None:
    """Where only the parent's query removes them, its rows would not show that the children are doubled."""
    job, of_parent = at.job, at.job.builders_of(parent.flow)
    if not _fold_rows(of_parent) or _fold_rows([it for it in job.builders_of(at.flow) if it not in of_parent]):
        return
    for inner in (job.pipeline.sources[it] for it in sorted(at.flow.sources)):
        if not (inner.parent_name in parent.flow.own_sources and (rows := at.source_rows(inner.parent_name))):
            continue
        declared = job.pipeline.sources[inner.parent_name].columns
        fields = {it: (declared[it].from_ if it in declared else None) or it for it in rows.columns}
        if link := ", ".join(quote(name) for name, it in fields.items() if it in inner.nesting.taken.values()):
            at.forbid(
                f"select {link} from ({rows.sql(at.fetch)}) qualify count(*) over (partition by {link}) > 1",
                f"of `{inner.parent_name}` above it that come several times, so that their children could be doubled",
                "Keep one record of each parent, with only its own children, as with `distinct` or `qualify` in both "
                f"queries. Or let `{parent.flow.name}` take its key from `{inner.parent_name}` as it is.",
                "parent_key",
            )


def _fold_rows(flows: list[Flow]) -> bool:
    return any(not it.output.sql or query_facts(it.output.sql).folds_rows for it in flows)
