import json
import re
import socket
import subprocess
from urllib.request import Request, urlopen

from click.testing import CliRunner

from proxy.cli import main
from tests.simulator.agent_client import PATH, body, user
from tests.support.processes import COMMAND


def test_it_serves_on_the_printed_address_and_stops_with_a_stream_held():
    arguments = ["simulate", "--port", "0", "--pace", "0", "--token", "one==analyst"]
    with subprocess.Popen(COMMAND + arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = re.search(r"http://\S+", process.stdout.readline())[0]
            payload = json.dumps(body([user("Analyse revenue")], hold="text")).encode()
            with urlopen(Request(url + PATH, payload, {"Authorization": "Bearer one="})) as stream:
                assert stream.readline().startswith(b"data: ")
                process.terminate()
                assert process.wait(10) == 0
            assert "Traceback" not in process.stderr.read()
        finally:
            process.kill()


def test_a_taken_port_is_one_line():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = CliRunner().invoke(main, ["simulate", "--port", str(taken.getsockname()[1])])
    assert result.exit_code == 1
    assert len(result.output.splitlines()) == 1
    assert "in use" in result.output
