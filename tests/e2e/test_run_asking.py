"""`run --ask-unlisted`, and how `run` announces a request that waits."""

import contextlib
import os
import select
import subprocess
import termios
import tty

import pytest

from support import PATIENCE, wait_for
from support.approvals import waiting

URL = "https://other.test/a/path?and=query"


def words(held, method="GET"):
    return f"{method} other.test waits for approval: coatcheck approval allow {held['id']}"


class Screen:
    """The stderr of a `run`: a terminal that is not the controlling one of any process."""

    def __init__(self):
        self.screen, self.device = os.openpty()
        self.shown = ""

    def read(self):
        while select.select([self.screen], [], [], 0.2)[0]:
            self.shown += os.read(self.screen, 4096).decode()
        return self.shown

    @contextlib.contextmanager
    def running(self, user, *curl, env=None):
        """The command stays after its request, so that nothing else is written meanwhile."""
        script = 'curl -s "$@"; echo; read -r _'
        line = ("run", "--ask-unlisted", "--", "sh", "-c", script, "sh", *curl, URL)
        pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
        with user.start(*line, env=env, stderr=self.device, text=True, **pipes) as process:
            try:
                yield process
            finally:
                process.kill()

    def close(self):
        os.close(self.device)
        os.close(self.screen)


@pytest.fixture
def screen():
    with contextlib.closing(Screen()) as screen:
        yield screen


@pytest.mark.parametrize("option", ["", "--noproxy '*'"], ids=["by the proxy", "directly"])
def test_an_unlisted_request_is_announced_once_and_approved(names, other, user, option):
    script = f"echo ready; curl -s {option} '{URL}' '{URL}'"
    with user.running("--ask-unlisted", "--", "sh", "-c", script) as run:
        (held,) = waiting(user)
        assert run.stderr.readline() == f"coatcheck: {words(held)}\n"
        assert (other.connections, names.queries) == ([], [])
        user("approval", "allow", held["id"], "--for", "15m")
        stdout, stderr = run.communicate(timeout=PATIENCE)
    assert (stdout, "waits for approval" in stderr) == ("okok", False)


def test_a_terminal_that_reads_lines_gets_a_line(other, user, screen):
    with screen.running(user, env={"TERM": "xterm"}):
        (held,) = waiting(user)
        assert wait_for(screen.read) == f"coatcheck: {words(held)}\r\n"


@pytest.mark.parametrize(
    ("env", "sequences"),
    [
        ({"TERM": "xterm"}, "\a\x1b]777;notify;coatcheck;{0}\a\x1b]2;coatcheck: {0}\a"),
        (
            {"TERM": "xterm", "TERM_PROGRAM": "iTerm.app"},
            "\a\x1b]9;coatcheck: {0}\a\x1b]2;coatcheck: {0}\a",
        ),
        ({"TERM": "linux"}, "\a"),
    ],
    ids=["xterm", "iTerm2", "console"],
)
def test_a_full_screen_program_gets_no_text(other, user, screen, env, sequences):
    tty.setraw(screen.device)
    with screen.running(user, env=env):
        (held,) = waiting(user)
        assert wait_for(screen.read) == sequences.format(words(held))


def test_the_agent_s_path_and_headers_do_not_reach_the_terminal(other, user, screen):
    tty.setraw(screen.device)
    sent = ("-X", "PATCH", "--request-target", "/;%07%1b]2;mine", "-H", "X-Title: mine")
    with screen.running(user, *sent, env={"TERM": "xterm"}):
        (held,) = waiting(user)
        assert wait_for(screen.read).endswith(f"{words(held, 'PATCH')}\a")
        assert "mine" in held["url"] and "mine" not in screen.shown


def test_a_stopped_terminal_holds_up_no_request(other, user, screen):
    termios.tcflow(screen.device, termios.TCOOFF)
    with screen.running(user) as run:
        (held,) = waiting(user)
        user("approval", "allow", held["id"])
        assert user.record(id=held["id"])["verdict"] == "allowed"
        assert (run.stdout.readline(), screen.read()) == ("ok\n", "")
        termios.tcflow(screen.device, termios.TCOON)
        assert words(held) in wait_for(screen.read)
