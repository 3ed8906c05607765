"""Under `coatcheck run`, the terminal, jobs, signals and the exit status are as without it."""

import contextlib
import os
import re
import signal
from pathlib import Path

import pytest

from support import PATIENCE, wait_for
from support.user import PYTHON, Terminal

# Says what reaches it. Its output never repeats a typed line, which the terminal echoes.
# A thread waits for the signals: Python leaves a handler unrun if a read begins just after one.
AGENT = """
import os, signal, sys, threading
wanted = {signal.SIGINT, signal.SIGWINCH}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
def report():
    while True:
        resized = signal.sigwait(wanted) == signal.SIGWINCH
        os.write(1, b"%dx%d\\n" % tuple(os.get_terminal_size(0)) if resized else b"interrupted\\n")
threading.Thread(target=report, daemon=True).start()
os.write(1, b"ready\\n")
for line in open("/dev/tty"):
    os.write(1, line.upper().encode())
sys.exit(7)
"""

# Prints each signal's number. SIGWINCH has the highest, and so comes after any duplicate.
COUNTER = """
import signal
wanted = {signal.SIGHUP, signal.SIGINT, signal.SIGUSR1, signal.SIGTERM, signal.SIGWINCH}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("ready", flush=True)
while True:
    print(int(signal.sigwait(wanted)), flush=True)
"""

both_ways = pytest.mark.parametrize("mode", ["--", "--no-isolate"])


@pytest.fixture
def terminal(user):
    user.write("agent.py", AGENT)
    with contextlib.closing(Terminal(user)) as terminal:
        yield terminal


def status_of(pid, field):
    return re.search(rf"^{field}:\s(\w+)", Path(f"/proc/{pid}/status").read_text(), re.MULTILINE)[1]


def child_of(parent, name):
    def find():
        children = Path(f"/proc/{parent}/task/{parent}/children").read_text().split()
        return [int(pid) for pid in children if status_of(pid, "Name") == name]

    return wait_for(find, name)[0]


def converse(terminal, word):
    terminal.type(f"{word}\n")
    return terminal.expect(word.upper())


@both_ways
def test_the_exit_status_is_the_commands(user, mode):
    assert user("run", mode, "cat", stdin="in").stdout == "in"
    user("run", mode, "sh", "-c", "exit 143", status=143)
    assert "cannot run missing" in user("run", mode, "missing", status=127).stderr
    user("run", mode, user.write("text", ""), status=126)
    assert user.start("run", mode, "sh", "-c", "kill $$").wait(PATIENCE) == -signal.SIGTERM
    assert user.json("agent", "list") == []


def test_the_command_has_the_callers_signal_settings(user):
    look = ("grep", "-E", "Sig(Blk|Ign)", "/proc/self/status")
    nohup = ("env", "--ignore-signal=HUP")
    inside = user("run", *look, wrapper=nohup).stdout.split()
    assert int(inside[1], 16) == 0
    ignored = [number for number in signal.valid_signals() if int(inside[3], 16) >> number - 1 & 1]
    assert ignored == [signal.SIGHUP]


def test_a_signal_from_a_test_can_reach_only_its_own_processes(user):
    script = "cat /proc/1/comm; cut -d' ' -f5,6 /proc/$$/stat"
    first, group, session = user.shell(script, "--no-isolate").stdout.split()
    assert first == "cat"
    assert group == session != "0"  # 0 stands for one outside the namespace.


def test_nothing_outlives_the_command(user):
    assert user.shell("sleep 60 & echo left").stdout == "left\n"  # `sleep` holds the pipe.


@both_ways
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_each_signal_arrives_once(user, mode, send):
    with user.running(mode, PYTHON, "-c", COUNTER) as run:
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGUSR1, signal.SIGTERM):
            send(run.pid, number)
            assert int(run.stdout.readline()) == number
            os.kill(run.pid, signal.SIGWINCH)
            assert int(run.stdout.readline()) == signal.SIGWINCH


@pytest.mark.parametrize(
    "line",
    [
        "coatcheck run {}",
        "coatcheck run --no-isolate {}",
        "set -o pipefail; coatcheck run {} | (trap '' INT; cat)",
        "bash -c 'coatcheck run {}; exit $?'",
    ],
)
def test_an_interactive_agent(terminal, line):
    terminal.type(line.format(f"{PYTHON} agent.py") + "\n")
    terminal.expect("ready")
    converse(terminal, "first")
    terminal.resize(31, 97)
    terminal.expect("97x31")
    terminal.type("\x03")
    terminal.expect("interrupted")
    assert "interrupted" not in converse(terminal, "second")
    terminal.type("\x1a")
    # A shell waits only for its own child, and an agent that has yet to stop could take a line.
    wait_for(lambda: terminal.states_of("python3") == ["T"], "the agent to stop")
    wait_for(lambda: "T" in terminal.states_of("coatcheck"), "run to stop with it")
    assert terminal.status() == 128 + signal.SIGTSTP
    terminal.type("fg\n")
    converse(terminal, "third")
    terminal.type("\x04")
    assert terminal.status() == 7


def test_a_background_job_stops_for_the_terminal(terminal):
    terminal.type(f"set -b; coatcheck run {PYTHON} agent.py &\n")
    terminal.expect("Stopped")
    terminal.type("fg\n")
    converse(terminal, "first")
    terminal.type("\x1a")
    terminal.expect("Stopped")
    terminal.type("bg\n")
    terminal.expect("Stopped")
    terminal.type("fg\n")
    converse(terminal, "second")


def test_a_late_sigcont_does_not_undo_the_next_stop(user):
    with user.running("sh", "-c", "echo ready; exec cat") as run:
        keeper = child_of(child_of(run.pid, "bwrap"), "keeper")
        command = child_of(keeper, "cat")
        os.kill(run.pid, signal.SIGSTOP)
        wait_for(lambda: status_of(run.pid, "State") == "T", "run to stop")
        os.kill(keeper, signal.SIGTSTP)  # As if the whole group had been sent it just now.
        os.kill(command, signal.SIGSTOP)
        wait_for(lambda: status_of(command, "State") == "T", "the command to stop")
        os.kill(run.pid, signal.SIGCONT)
        os.kill(run.pid, signal.SIGPWR)  # It is passed on next, and waits at a stopped command.
        wait_for(lambda: int(status_of(command, "ShdPnd"), 16), "both to be passed on")
        assert status_of(command, "State") == "T"


def test_ctrl_c_ends_a_loop_of_runs(terminal):
    terminal.type("for i in 1 2; do coatcheck run sh -c 'echo $((6 * 7)); exec cat'; done\n")
    terminal.expect("42")
    terminal.type("\x03")
    assert terminal.status() == 128 + signal.SIGINT


def test_a_shell_inside_has_job_control(terminal):
    terminal.type("PS1='in''side> ' coatcheck run bash --norc --noediting\n")
    assert "job control" not in terminal.expect("inside> ")
    terminal.type(f"{PYTHON} agent.py\n")
    terminal.expect("ready")
    terminal.type("\x1a")
    terminal.expect("(?s)Stopped.*inside> ")
    terminal.type("fg\n")
    converse(terminal, "first")
    terminal.type("\x04")
    terminal.expect("inside> ")
    terminal.type("exit\n")
    assert terminal.status() == 7


def test_the_command_cannot_type_into_the_terminal(terminal, user):
    user.write("type.py", "import fcntl, termios; fcntl.ioctl(0, termios.TIOCSTI, b' ')")
    terminal.type(f"coatcheck run {PYTHON} type.py\n")
    terminal.expect("PermissionError")
