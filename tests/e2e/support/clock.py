"""A clock that a test can move."""

import datetime
import struct
import subprocess
from pathlib import Path

DAY = 24 * 60 * 60


class Clock:
    """One clock of every coatcheck process from now on.

    It is the wall clock, or else the steady one, or that by which event loops time their tasks.
    """

    def __init__(self, cli, steady=False, timers=False):
        self._file, library = cli.folder / "clock", cli.folder / "clock.so"
        self._file.touch()
        self.set(days=0)
        compiler = ["cc", "-shared", "-fPIC", f'-DOFFSET_FILE="{self._file}"']
        compiler += ["-DMOVED_CLOCK=CLOCK_MONOTONIC"] * steady
        compiler += ["-DMOVED_CLOCK=CLOCK_MONOTONIC_COARSE"] * timers
        subprocess.run([*compiler, "-o", library, Path(__file__).with_suffix(".c")], check=True)
        cli.environment |= {"LD_PRELOAD": library, "ASAN_OPTIONS": "verify_asan_link_order=0"}

    def set(self, days=0, seconds=0):
        self._seconds = days * DAY + seconds
        with self._file.open("r+b") as file:
            file.write(struct.pack("q", self._seconds))

    def now(self):
        return datetime.datetime.utcnow() + datetime.timedelta(seconds=self._seconds)
