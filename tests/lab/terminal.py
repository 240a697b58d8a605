"""A terminal of 100 by 30: a pty, and an emulator that says what a person would see."""

import contextlib
import fcntl
import os
import re
import struct
import termios

import pyte

from .plumbing import background
from .runs import BINARY, Run

COLUMNS, ROWS = 100, 30
# What differs from run to run. Each is replaced by as many characters, so lines wrap and are cut as they were.
# No word boundary comes before an id that follows a colour's code, which ends in `m`.
RANDOM = re.compile(r"(?:(?<=\bi-)|(?<=\dmi-)|(?<=…))[0-9a-f]+|(?<=(?:vol|vpc|eni)-)[0-9a-f]+| *\d+\.\ds\b")


class Terminal:
    """Runs lastout with all three streams on the pty."""

    def __init__(self, world, command, *arguments, **options):
        self.master, slave = os.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("HHHH", ROWS, COLUMNS, 0, 0))
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), slave)
        env = {"TERM": "xterm-256color", "LANG": "C.UTF-8"} | options.pop("env", {})
        world.await_pods()
        # Under the name that a user would type, since lastout prints its own command line.
        options |= streams | {"executable": BINARY, "start_new_session": True}
        self.run = Run(world, ["lastout", command, *arguments], command=command, env=env, **options)
        os.close(slave)
        self.received = bytearray()
        self.reader = background(self.read)
        world.closers.append(lambda: (self.reader.join(), os.close(self.master)))

    def read(self):
        # Linux reports the end as an error.
        with contextlib.suppress(OSError):
            while chunk := os.read(self.master, 65536):
                self.received += chunk

    def type(self, line):
        os.write(self.master, f"{line}\n".encode())

    def wait(self):
        self.run.wait()
        self.reader.join()
        return self.run.code

    def lines(self, *, is_masked=True):
        """What has scrolled off, and then the screen."""
        text = bytes(self.received).decode(errors="replace")
        screen = pyte.HistoryScreen(COLUMNS, ROWS, history=10_000)
        pyte.Stream(screen).feed(RANDOM.sub(_mask, text) if is_masked else text)
        above = ["".join(line[at].data for at in range(COLUMNS)) for line in screen.history.top]
        return "\n".join(line.rstrip() for line in above + screen.display).rstrip().splitlines()


def _mask(found):
    return "#.#s".rjust(len(found[0])) if found[0].endswith("s") else "#" * len(found[0])
