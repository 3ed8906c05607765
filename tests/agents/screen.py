"""A full-screen program on a pseudo-terminal, read as a person would see it."""

import contextlib
import os
import re
import select
import termios
import time

import pyte

ROWS, COLUMNS = 60, 700  # Wide enough for a login's address to stay on one line.
ENTER, UP, DOWN = "\r", "\x1b[A", "\x1b[B"
# pyte would print these sequences, or fail on them. None of them draws anything.
UNKNOWN = re.compile(
    rb"\x1b\[[<=>][\d;?]*[a-zA-Z]|\x1b\[\?[\d;]*(\$p|[umn])|\x1b[]P_].*?(\x1b\\|\a)"
)
UNFINISHED = re.compile(rb"\x1b(\[[ -?]*|[]P_][^\x1b\a]*\x1b?)?\Z")


class Screen:
    def __init__(self, user, words, patience, env, **popen):
        self._patience = patience
        self._terminal, device = os.openpty()
        termios.tcsetwinsize(device, (ROWS, COLUMNS))
        os.fchown(device, user.folder.stat().st_uid, -1)
        self.written = bytearray()
        self._held = b""
        self._cells = pyte.Screen(COLUMNS, ROWS)
        self._cells.write_process_input = lambda answer: os.write(self._terminal, answer.encode())
        self._parser = pyte.ByteStream(self._cells)
        self._process = user.spawn(
            *("sh", "-c", 'exec "$@" <>"$(tty)"', "sh", *words),  # Opening takes it over.
            env={"TERM": "xterm-256color", **env},
            **dict.fromkeys(("stdin", "stdout", "stderr"), device),
            **popen,
        )
        os.close(device)

    @property
    def text(self):
        rows = (self._cells.buffer[row] for row in range(ROWS))
        lines = ("".join(row[x].data for x in range(max(row, default=-1) + 1)) for row in rows)
        return "\n".join(line.rstrip() for line in lines if line.strip())

    def _draw(self, data):
        self.written += data
        data = self._held + data
        end = found.start() if (found := UNFINISHED.search(data)) else len(data)
        self._parser.feed(UNKNOWN.sub(b"", data[:end]))
        self._held = data[end:]

    def _watch(self, seconds):
        """Returns False once the program has closed the terminal."""
        deadline = time.monotonic() + seconds
        with contextlib.suppress(OSError):
            while (left := deadline - time.monotonic()) > 0:
                if select.select([self._terminal], [], [], left)[0]:
                    self._draw(os.read(self._terminal, 1 << 16))
            return True
        return False

    def expect(self, pattern):
        deadline = time.monotonic() + self._patience
        is_open = True
        while not (found := re.search(pattern, self.text)):
            assert is_open and time.monotonic() < deadline, f"no {pattern!r} in:\n{self.text}"
            is_open = self._watch(0.2)
        return found

    def press(self, *keys):
        """Pauses before each, since these programs take keys in quick succession for a paste."""
        for key in keys:
            self._watch(0.7)
            os.write(self._terminal, key.encode())

    def answer(self, pattern, *keys):
        """Presses the keys once the pattern shows, and waits until it has gone.

        A dialog ignores keys for its first moments, so the last is repeated.
        """
        self.expect(pattern)
        self.press(*keys)
        deadline = time.monotonic() + self._patience
        again = time.monotonic() + 5
        while self._watch(0.2) and re.search(pattern, self.text):
            assert time.monotonic() < deadline, f"{pattern!r} stays in:\n{self.text}"
            if time.monotonic() > again:
                self.press(keys[-1])
                again = time.monotonic() + 5

    def say(self, line):
        self.press(line)
        self.expect(re.escape(line))
        self.press(ENTER)

    def wait(self):
        """Returns the exit status."""
        deadline = time.monotonic() + self._patience
        while self._watch(0.2):
            assert time.monotonic() < deadline, f"it does not end:\n{self.text}"
        return self._process.wait(self._patience)

    def close(self):
        os.close(self._terminal)
