"""The tutorial's commands, run as they are written but on free ports."""

import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
from support.programs import free_port, listens, wait_until

TUTORIAL = Path(__file__).parents[2] / "docs/tutorial.md"


def test_the_tutorial(tmp_path):
    ports = {"8025": free_port(), "8080": free_port()}
    text = re.sub("|".join(ports), lambda found: str(ports[found[0]]), TUTORIAL.read_text())
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    shop, printed, log = tmp_path / "shop", "", tmp_path / "servers.log"
    [function] = re.findall(r"^days_ago\(\).*$", text, re.M)

    with ExitStack() as servers, log.open("w") as output:
        for language, block in re.findall(r"^```(\w+)\n(.*?)^```", text, re.S | re.M):
            if language == "yaml":
                (shop / block.splitlines()[0].removeprefix("# ")).write_text(block)
            elif "# leave it running" in block:
                command = shlex.split(block, comments=True)
                server = subprocess.Popen(command, cwd=shop, env=environment, stdout=output, stderr=output)
                servers.enter_context(server)
                servers.callback(server.terminate)
                [port] = [port for port in ports.values() if str(port) in block]
                wait_until(lambda port=port: listens(port), command[0])
            else:
                script = re.sub(r"^(.*?) +# exits (\d)$", r"code=0; \1 || code=$?; [ $code = \2 ]", block, flags=re.M)
                shell = ["bash", "-ec", f"{function}\n{script}"]
                folder = shop if shop.exists() else tmp_path
                done = subprocess.run(shell, cwd=folder, env=environment, capture_output=True, text=True, input="")
                assert done.returncode == 0, f"{block}\n{done.stdout}\n{done.stderr}"
                printed += done.stdout + done.stderr
        assert httpx.get(f"http://127.0.0.1:{ports['8080']}/api/v2/monitor/health", timeout=120).is_success

    assert all(told in printed for told in ("007", "1316.77", "Nothing was changed", "1388.77"))
    assert "twelve" in log.read_text()
