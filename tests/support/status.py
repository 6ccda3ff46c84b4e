"""Asks `status` about the pipeline `p`, and runs the commands that it prints."""

import json
import re
import shlex

from loadstone.testing.project import FAILED, OK


def status(project):
    return json.loads(project.call("status", "p", "--json", code={OK, FAILED}).out)[0]


def counts(project):
    return [
        (it["window"][-2:], it["mark"], it["read"], it["rejected"], it["published"])
        for it in status(project)["windows"]
    ]


def obey(project, text, starting, **expected):
    """Runs the first command in the text that starts so."""
    command = re.search(rf"loadstone ({starting}[^`\n]*)", text)[1]
    return project.call(*shlex.split(command), **expected)


def hints(project):
    return "\n".join(it["hint"] for it in status(project)["findings"])
