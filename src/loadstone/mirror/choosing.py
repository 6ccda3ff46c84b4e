"""Applies a mirror's rules to the tables of its snapshot, and refuses by name those that cannot be copied."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches

from loadstone.errors import Blocked, Invalid, Problem, counted, suggest
from loadstone.frozen import frozen
from loadstone.ledger.mirrored import Mirrored
from loadstone.mirror.snapshot import Snapshot, SourceTable
from loadstone.mirror.uses import ANY, Uses
from loadstone.ports.keyed_writes import VALID_FROM, VALID_TO
from loadstone.spec import templates
from loadstone.spec.mirror import Mirror, TableRule, matches, names
from loadstone.spec.project import Job
from loadstone.spec.values import listed
from loadstone.sqltext import quote

_MOST_PROBLEMS = 20
_NO_RULE = TableRule()
_KeptBack = tuple[str, str]
"""The name of a rule, and a column that it drops or hashes."""


@frozen
class Chosen:
    """A table that is to be copied. Columns are spelt as the source spells them."""

    name: str
    """In the run's record. It has the schema only where several tables share a name."""
    table: SourceTable
    rule: TableRule
    rule_name: str
    target: str
    columns: list[str]
    key: list[str]
    hashed: list[str]


@frozen
class Chooser:
    job: Job
    mirror: Mirror
    name_of: Callable[[str], str]
    """The destination's spelling of a table."""
    keeps_case: bool
    """Whether a copy's name is quoted, as one with capitals had to be in the source."""

    def choose(self, snapshot: Snapshot, copied: Collection[Mirrored]) -> list[Chosen]:
        """`copied` are the copies of earlier runs. Raises Blocked with all that stands in the way."""
        tables = snapshot.tables
        uses = Counter(it.name.lower() for it in tables)
        chosen, problems = [], [*self._unmatched(tables, copied)]
        for table in tables:
            try:
                chosen.append(self._chosen(table, table.name if uses[table.name.lower()] == 1 else str(table)))
            except (Blocked, Invalid) as error:
                problems += error.problems
        problems += [*self._collisions(chosen), *self._leaks(chosen, copied, snapshot.uses)]
        if more := problems[_MOST_PROBLEMS:]:
            problems[_MOST_PROBLEMS:] = [Problem(f"The mirror has {counted(len(more), 'more such problem')}.")]
        if problems:
            raise Blocked(*(replace(it, where=it.where or self.job.where("mirror")) for it in problems))
        return chosen

    def _unmatched(self, tables: Sequence[SourceTable], copied: Collection[Mirrored]) -> Iterator[Problem]:
        """A misspelt rule would let through the columns that it is to keep back."""
        mirror, present = self.mirror, [it.name for it in tables]
        known = [(it.schema, it.name) for it in tables] + [(it.source_schema, it.source_table) for it in copied]
        for written in mirror.tables if tables else ():
            is_pattern = any(sign in written for sign in "*?[")
            if not is_pattern and not any(names(written, *it) for it in known):
                where = self.job.where("mirror", "tables")
                yield Problem(f"`{mirror.connection}` has no table `{written}`.", "Fix the name, or remove it.", where)
        for written in mirror.rules if tables else ():
            is_left_out = any(matches(it, *written.rpartition(".")[::2]) for it in mirror.except_)
            if not is_left_out and not any(names(written, *it) for it in known):
                message = f"There is a rule for `{written}`, which is none of the mirror's tables."
                hint = suggest(written, get_close_matches(written, present, cutoff=0))
                yield Problem(message, hint, self.job.where("mirror", "rules", written))
        if not tables:
            hint = "Check the connection's database, what its user may see, and `tables` and `except`."
            yield Problem(f"`{mirror.connection}` has no table for the mirror.", hint)

    def _chosen(self, table: SourceTable, name: str) -> Chosen:
        if obstacle := table.obstacle:
            raise Blocked(f"`{name}` {obstacle.message}.", hint=f"{obstacle.hint}, or put it under `except`.")
        ruled = [it for it in self.mirror.rules if names(it, table.schema, table.name)]
        if len(ruled) > 1:
            raise Blocked(f"`{name}` has two rules, {listed(ruled, 'and')}.", hint="Name each with its schema, once.")
        rule, rule_name = (self.mirror.rules[ruled[0]], ruled[0]) if ruled else (_NO_RULE, name)

        def own(key: str, written: Iterable[str]) -> list[str]:
            return [self._column(table, it, rule_name, key) for it in written]

        dropped = own("drop", rule.drop)
        columns = [it for it in table.columns if it not in dropped]
        key = own("key", rule.key) or (table.key if set(table.key).isdisjoint(dropped) else [])
        own("cursor", filter(None, [rule.cursor]))
        chosen = Chosen(name, table, rule, rule_name, self._target(table, rule), columns, key, own("hash", rule.hash))
        for message, hint in _objections(chosen):
            raise Blocked(f"`{name}` {message}.", hint=hint, where=self.job.where("mirror", "rules", rule_name))
        return chosen

    def _column(self, table: SourceTable, written: str, rule_name: str, key: str) -> str:
        found = [written] if written in table.columns else [it for it in table.columns if it.lower() == written.lower()]
        if not found:
            message, where = f"`{key}` names `{written}`, which {table} lacks.", ("mirror", "rules", rule_name, key)
            raise Blocked(message, hint=suggest(written, table.columns), where=self.job.where(*where))
        return found[0]

    def _target(self, table: SourceTable, rule: TableRule) -> str:
        name = rule.table or table.name
        spelt = name if name.isidentifier() and not self.keeps_case else quote(name)
        return self.name_of(f"{templates.render(self.mirror.into)}.{spelt}")

    def _leaks(self, chosen: Sequence[Chosen], copied: Collection[Mirrored], uses: Uses) -> Iterator[Problem]:
        """A column that a rule keeps back may come by another way: in a view, a formula, or a renamed table."""
        known = {(it.source_schema, it.source_table) for it in copied}
        made: dict[str, dict[_KeptBack, set[str]]] = {it.name: {} for it in chosen}
        for written, rule in ((name, it) for name, it in self.mirror.rules.items() if it.drop or it.hash):
            derived = {it: uses.made_from(written, it) for it in (*rule.drop, *rule.hash)}
            copies = [it for it in copied if names(written, it.source_schema, it.source_table)]
            is_gone = not any(it.rule_name == written for it in chosen)
            for each in chosen:
                place = each.table.schema, each.table.name
                is_twin = place not in known and any(
                    is_gone or it.layout.columns.keys() <= {*each.table.columns} for it in copies
                )
                is_twin |= any(it.lower().startswith(f"{written.lower()}.") for it in each.rule.allow)
                for column, found in derived.items():
                    namesake = {column} if each.table.is_borrowed or is_twin else set()
                    if showing := found.get(place, set()) | namesake:
                        made[each.name][written, column] = {*map(str.lower, showing)}
        return filter(None, (self._leak(it, made[it.name]) for it in chosen))

    def _leak(self, chosen: Chosen, made: Mapping[_KeptBack, set[str]]) -> Problem | None:
        """`made` has, for each column that is kept back, those of this table that may show it, in lower case."""
        allowed, clear = {*map(str.lower, chosen.rule.allow)}, [it for it in chosen.columns if it not in chosen.hashed]
        open_ones = {ANY, *map(str.lower, clear)}
        made = {kept: it & open_ones for kept, it in made.items() if ".".join(kept).lower() not in allowed}
        if not (leaking := [kept for kept, it in made.items() if it]):
            return None
        entries = [*chosen.rule.allow, *map(".".join, leaking)]
        spelt = ", ".join(it if it.replace(".", "_").isidentifier() else json.dumps(it) for it in entries)
        written, _ = max(leaking, key=lambda it: made[it] != {ANY})
        own = {column: made[rule, column] for rule, column in leaking if rule == written}
        inputs = [column for column, it in own.items() if it != {ANY}]
        if shown := [it for it in clear if any(it.lower() in each for each in own.values())]:
            is_same = {*map(str.lower, shown)} == {*map(str.lower, inputs)}
            found = listed(shown, "and")
            finding = f"has {found}" if is_same else f"computes {found} from {listed(inputs, 'and')}"
            advice = "Put that in its rule's `drop` or `hash` too. To copy it in clear,"
        else:
            finding = f"may show {listed(own, 'or')}"
            advice = "Put it under `except`. Or read its SQL, `drop` or `hash` any column that must not be copied, and"
        return Problem(
            f"`{chosen.name}` {finding}, which the rule for `{written}` keeps back.",
            f"{advice} give `{chosen.rule_name}` a rule with `allow: [{spelt}]`.",
            self.job.where("mirror", "rules", written),
        )

    def _collisions(self, chosen: Sequence[Chosen]) -> Iterator[Problem]:
        sharing = defaultdict(list)
        for each in chosen:
            sharing[each.target.lower().replace('"', "")].append(each)
        for first, *others in (it for it in sharing.values() if len(it) > 1):
            message = (
                f"{listed((str(it.table) for it in (first, *others)), 'and')} would share the copy {first.target}."
            )
            hint = f"Put all but one under `except`, or give them rules like `{others[0].table}: {{table: NAME}}`."
            yield Problem(message, hint)
        outputs = {it: name for name, flow in self.job.flows.items() for it in (name, self.name_of(flow.table))}
        for each in chosen:
            if output := outputs.get(each.name) or outputs.get(each.target):
                message = f"The output `{output}` has the name of the table {each.table}, or that of its copy."
                yield Problem(message, "Give the output another name and `table`.", self.job.where("outputs", output))


def _objections(chosen: Chosen) -> Iterator[tuple[str, str]]:
    table, rule, lower = chosen.table, chosen.rule, Counter(it.lower() for it in chosen.columns)
    if not chosen.columns:
        yield "has no column to copy", "Put it under `except`."
    if hidden := [it for it in chosen.columns if not table.columns[it].is_readable]:
        yield (
            f"has {listed(hidden, 'and')}, which may not be read",
            "Grant SELECT on that, or put it in a rule's `drop`.",
        )
    if alike := [it for it in chosen.columns if lower[it.lower()] > 1]:
        yield f"has the columns {listed(alike, 'and')}, which differ only in case", "Put one in a rule's `drop`."
    if table.has_policies and not rule.where:
        hint = (
            'Give the connection\'s user BYPASSRLS. To copy only the rows that it sees, use the rule `where: "true"`.'
        )
        yield "has row security, which may hide rows", hint
    if not chosen.key and (rule.mode or rule.cursor):
        yield f"has no key, which `{'mode: history' if rule.mode else 'cursor'}` needs", "Name one in the rule's `key`."
    if rule.mode and (taken := lower.keys() & {VALID_FROM, VALID_TO}):
        yield f"has {listed(sorted(taken), 'and')}, which a history needs for itself", "Put that in the rule's `drop`."
