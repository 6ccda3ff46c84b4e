"""What the tasks of a scheduled run ask of the ledger besides `loadstone run`. Argument: a window's id.

It writes what catching up, the follower `next` and an alert have found to answers.json.
"""

import json
import sys
from pathlib import Path

from loadstone import alerts, settings
from loadstone.connections import Connections
from loadstone.report.chain import Chain
from loadstone.report.history import History
from loadstone.spec.project import Project
from loadstone.windows import parse_moment
from loadstone.workspace.workspace import Workspace

settings.load(".env")
own, follower = (Workspace(Project.find().job(name), Connections()) for name in ("p", "next"))
gap, *_ = History.for_a_run(own).gaps
chain = Chain.for_a_run(follower)
awaited = [chain.awaited(it) for it in (gap, own.job.calendar.holding(parse_moment(sys.argv[1])))]
state = alerts._state_within(own, 600)
Path("answers.json").write_text(json.dumps([gap.id, awaited, state.newest.window.id == sys.argv[1]]))
