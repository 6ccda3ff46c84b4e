"""What the tests of edits and repairs share."""

import json

from loadstone.testing.deliveries import NEW_FILES
from loadstone.testing.project import OK

CORRECTED = NEW_FILES + ", on_change: correction"
CURSOR = "query: select * from s, connection: shop, cursor: n"
TENFOLD = "select id, day, 10 * n as n from s"


def status(project, code=OK):
    return json.loads(project.call("status", "p", "--json", code=code).out)[0]


def gaps(project):
    return [f"{gap['from'][-1]}-{gap['to'][-1]}" for gap in status(project)["gaps"]]
