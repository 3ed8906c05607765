"""The command line on an operator's own computer, which has neither a home nor a key."""

import base64
import json

from support.cli import Cli


def client_of(cli, url, token, name="client"):
    folder = cli.folder / name
    folder.mkdir()
    client = Cli(folder, cli.witness)
    del client.environment["COATCHECK_HOME"]
    client.environment |= {"COATCHECK_SERVER": url, "COATCHECK_TOKEN": token}
    return client


def encode(data):
    return base64.b64encode(data).decode()


def frames(*items):
    """An answer of POST /v1/commands."""
    return "".join(json.dumps(item, separators=(",", ":")) + "\n" for item in items)


def post_command(api, command, *arguments, **members):
    """As a client of someone's own making would. Returns the last frame, and all the output."""
    body = {"command": command, "arguments": [str(word) for word in arguments], **members}
    answer = api.request("POST", "commands", body)
    assert answer.status == 200, answer.text
    *output, last = map(json.loads, answer.text.splitlines())
    return last, b"".join(base64.b64decode(text) for f in output for text in f.values()).decode()
