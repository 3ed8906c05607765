"""How a secret's value is read. A made placeholder has its length, which shows what was kept."""

import codecs
import os
import pty
import select
import signal
import subprocess
import termios

import pytest

from support import PATIENCE, made_up_secret

ADD = ("secret", "add", "KEY", "--host", "api.test")

SAVED_AS = {
    "bare": lambda text: text.encode(),
    "LF": lambda text: text.encode() + b"\n",
    "CRLF": lambda text: text.encode() + b"\r\n",
    "BOM": lambda text: codecs.BOM_UTF8 + text.encode() + b"\r\n",
    "UTF-16LE": lambda text: codecs.BOM_UTF16_LE + (text + "\r\n").encode("utf-16-le"),
    "UTF-16BE": lambda text: codecs.BOM_UTF16_BE + (text + "\n").encode("utf-16-be"),
}


@pytest.fixture
def value(witness):
    return witness.guard(made_up_secret())


def assert_stored(cli, value):
    assert len(cli.json("secret", "show", "KEY")["placeholder"]) == len(value)
    cli("agent", "add", "builder")
    answer = cli.json("check", "builder", "GET", f"https://a.test/{value}", status=1)
    assert answer["reason"] == "secret_leak"


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_reads_the_same_however_it_was_saved(cli, value, form):
    (cli.folder / "key.txt").write_bytes(SAVED_AS[form](value))
    assert cli(*ADD, "--from-file", "key.txt").stderr == ""
    assert_stored(cli, value)


def test_a_value_comes_from_the_environment(cli, value):
    cli(*ADD, "--from-env", "SOURCE", env={"SOURCE": value})
    assert_stored(cli, value)


def test_only_one_line_end_is_dropped(cli, value):
    result = cli(*ADD, "--in", "json:/key", "--as-is", stdin=value + "\n\n")
    assert len(result.stdout.strip()) == len(value) + 1


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", "empty"),
        (b"\r\n", "empty"),
        (b"abc\n", "at least 4"),
        (b"x" * 16385, "16 KiB"),
        (b"first\n\n", "blank line"),
        (b"first\r\n  \r\n", "blank line"),
        (b"first\r", "stray CR"),
        (b"first\rsecond", "control character"),
        (b"first\nsecond\n", "control character"),
        (b"first\0second", "control character"),
        ("pässword".encode("utf-16"), "UTF-16"),
        ("password".encode("utf-32"), "UTF-16"),
        ("password".encode("utf-16-le"), "UTF-16"),
    ],
    ids=lambda item: item if isinstance(item, str) else len(item),
)
def test_a_value_that_cannot_serve_is_refused(cli, content, complaint):
    assert complaint in cli(*ADD, stdin=content, status=1).stderr
    assert cli.json("secret", "list") == []


def test_the_longest_value_fits_with_its_line_end(cli):
    assert len(cli(*ADD, stdin=made_up_secret("", 16384) + "\r\n").stdout.strip()) == 16384


@pytest.mark.parametrize(
    ("path", "complaint"), [("/dev/zero", "16 KiB"), ("absent", "No such file"), (".", "directory")]
)
def test_a_file_that_cannot_serve_is_refused(cli, path, complaint):
    assert complaint in cli(*ADD, "--from-file", path, status=1).stderr


class Prompt:
    """`secret add` on a terminal, once it has asked for the value."""

    def __init__(self, cli):
        self.keyboard, self.terminal = pty.openpty()
        self.settings = termios.tcgetattr(self.terminal)
        self.process = cli.start(
            *ADD, stdin=self.terminal, stderr=self.terminal, stdout=subprocess.DEVNULL
        )
        self.screen = b""
        while b"(hidden): " not in self.screen:
            assert self.read_screen(PATIENCE)

    def read_screen(self, patience):
        ready = select.select([self.keyboard], [], [], patience)[0]
        self.screen += os.read(self.keyboard, 65536) if ready else b""
        return ready

    def type(self, text):
        assert os.write(self.keyboard, text.encode()) == len(text.encode())

    def finish(self):
        status = self.process.wait(PATIENCE)
        while self.read_screen(0.05):
            pass
        assert termios.tcgetattr(self.terminal) == self.settings
        return status


@pytest.fixture
def prompt(cli, witness):
    prompt = Prompt(cli)
    yield prompt
    witness.saw("the terminal", prompt.screen)
    prompt.process.kill()
    prompt.process.wait()
    os.close(prompt.keyboard)
    os.close(prompt.terminal)


def test_the_prompt_hides_the_value_and_lets_it_be_corrected(cli, prompt, value):
    prompt.type(f"wrong\x15{value}é\x7f\r")
    assert prompt.finish() == 0
    assert value.encode() not in prompt.screen
    assert_stored(cli, value)


def test_the_prompt_takes_more_than_a_terminal_line(cli, prompt):
    value = made_up_secret(length=6000)
    prompt.type(value + "\r")
    assert prompt.finish() == 0
    assert_stored(cli, value)


@pytest.mark.parametrize("paste", ["\x1b[200~{}\x1b[201~\r", "\x1b[200~{}\r\x1b[201~"])
def test_the_brackets_of_a_paste_are_no_part_of_the_value(cli, prompt, value, paste):
    prompt.type(paste.format(value))
    assert prompt.finish() == 0
    assert_stored(cli, value)


def test_a_paste_of_several_lines_is_refused_and_not_left_for_the_shell(cli, prompt, value):
    prompt.type(f"first line\r{value}\r")
    assert prompt.finish() == 1
    assert b"--from-file" in prompt.screen
    assert not select.select([prompt.terminal], [], [], 0)[0]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT])
def test_a_signal_at_the_prompt_restores_the_terminal(cli, prompt, number):
    prompt.process.send_signal(number)
    assert prompt.finish() == -number
    assert cli.json("secret", "list") == []
