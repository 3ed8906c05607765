"""`run` loads only its own agent, yet keeps every other agent's key out of the log and requests."""

import base64
import json

import pytest


@pytest.fixture
def key(user):
    return user.add_agent("other").key


def recorded(user, field):
    records = map(json.loads, user("log", "--json", "--last-run").stdout.splitlines())
    return [record[field] for record in records if field in record]


def test_the_recorded_command(user, key):
    encoded = base64.b64encode(f"other:{key}".encode()).decode()
    user("run", "true", f"/see/{key}/file", "plain", encoded)
    assert recorded(user, "command") == ["true *** plain ***"] * 2


@pytest.mark.parametrize("padding", ["", "a " * 50000], ids=["short", "too long for the index"])
def test_the_recorded_folder(user, key, padding):
    user("run", "true", padding, cwd=user.write(user.top / key / "file", "").parent)
    folders = recorded(user, "folder")
    assert folders
    assert not any(key in folder for folder in folders)


def test_the_first_request(user, key):
    url = f"http://nowhere.test/{key}"
    said = user("run", "--allow", "http://nowhere.test", "curl", "-s", url).stdout
    assert "secret_leak" in said
    assert key not in user("log", "--json").stdout
