"""Draws docs/demo.svg from a real teardown on the lab's terminal."""

import html
import itertools
import re
import sys

import pyte

from .manual import DOCS
from .plumbing import until
from .terminal import Terminal
from .world import World

ARGUMENTS = ["apply", "full", "--cluster", "c1"]
# In pixels.
FONT, CELL, LINE, MARGIN = 12, 7.25, 15, 14
# By pyte's names.
COLOURS = {"default": "#e6edf3", "red": "#ff9492", "green": "#56d364", "brown": "#e3b341", "cyan": "#56d4dd"}


def record(world: World) -> str:
    world.install_karpenter("dead")
    world.deployment("app/web", world.machine())
    world.orphan()
    world.leftovers.branch_interface()
    terminal = Terminal(world, *ARGUMENTS)
    until(lambda: b"to go on:" in terminal.received, "the prompt")
    terminal.type("c1")
    code, printed = terminal.wait(), terminal.received.decode()
    if (broken := world.verdict()) or code:
        sys.exit("\n".join([printed, *broken]))
    return printed


def abridged(printed: str) -> list[str]:
    """The command, the preview's steps that have work, the prompt and the last line."""
    preview = re.search(r"(?:\x1b\[\d+m)*Plan full .*?to go on: c1", printed, re.DOTALL)[0].splitlines()
    last = next(it for it in printed.splitlines() if "Clean: " in it)
    busy = [it for it in preview if it and "nothing at present" not in it]
    return [" ".join(["$ lastout", *ARGUMENTS]), *busy, "…", last]


def drawn(lines: list[str]) -> str:
    # Wide enough that no line wraps.
    screen = pyte.Screen(200, len(lines))
    pyte.Stream(screen).feed("\r\n".join(lines))
    lengths = [len(it.rstrip()) for it in screen.display]
    width, height = round(max(lengths) * CELL) + 2 * MARGIN, len(lines) * LINE + 2 * MARGIN
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
        f' font-family="Menlo, Consolas, DejaVu Sans Mono, monospace" font-size="{FONT}">',
        f'<rect width="{width}" height="{height}" rx="8" fill="#0d1117"/>',
    ]
    for row, length in enumerate(lengths):
        cells, spans = [screen.buffer[row][at] for at in range(length)], ""
        for (colour, is_bold), run in itertools.groupby(cells, lambda it: (it.fg, it.bold)):
            text, weight = html.escape("".join(it.data for it in run), quote=False), ' font-weight="bold"' * is_bold
            spans += f'<tspan fill="{COLOURS[colour]}"{weight}>{text}</tspan>'
        parts.append(f'<text x="{MARGIN}" y="{MARGIN + FONT + row * LINE}" xml:space="preserve">{spans}</text>')
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    with World.standalone() as world:
        printed = record(world)
    (DOCS / "demo.svg").write_text(drawn(abridged(printed)))
