"""Runs `lastout destroy` in a root module, and keeps track of the Terraform that it starts."""

import contextlib
import os
import re
import shlex
import signal
import threading
from collections.abc import Callable
from pathlib import Path

import pytest

from .plumbing import until
from .runs import BINARY, Run
from .terraform import Terraform

HURRY = ('defaults.settle="500ms"', 'defaults.backoff="50ms"', 'step.balancers.takeover_after="2s"')
ADVICE = re.compile(r"If this run is cut short, go on with: (.*)")
# The AWS provider idles for up to a minute before it deletes a cluster.
PATIENCE = 400


def run_by(program: str) -> pytest.MarkDecorator:
    """Gives a scenario to this program, and in tests/differential to both."""
    return pytest.mark.parametrize("program", ["terraform", "tofu"] if os.environ.get("LAB_EVERY_STACK") else [program])


class Destroyer:
    """On the PATH, a script of the program's name notes each command and then becomes the program."""

    def __init__(self, terraform: Terraform) -> None:
        self.terraform, self.world = terraform, terraform.world
        self.log, script = self.world.folder / "commands", self.world.folder / Path(terraform.program).name
        self.log.touch()
        note = f'echo $$ "$@" >>{shlex.quote(str(self.log))}'
        script.write_text(f'#!/bin/sh\n{note}\nexec {shlex.quote(terraform.program)} "$@"\n')
        script.chmod(0o755)
        self.world.closers.insert(0, self.close)

    def start(self, *flags: str) -> Run:
        settings = [f"--set={it}" for it in HURRY]
        return self.launch([*flags, "--format=json", *settings], self.terraform.folder)

    def run(self, *flags: str) -> Run:
        return self.start(*flags).wait(PATIENCE)

    def follow_advice(self, cut_short: Run) -> Run:
        """Starts the last command that the run has printed, from another folder."""
        program, command, *flags = shlex.split(ADVICE.findall(cut_short.err)[-1])
        assert (Path(program).name, command) in (("lastout", "destroy"), (BINARY.name, "destroy"))
        named = {it.partition("=")[0] for it in flags}
        more = [it for it in ("--yes", "--format=json") if it.partition("=")[0] not in named]
        return self.launch([*more, *flags], self.world.folder)

    def launch(self, flags: list[str], folder: Path) -> Run:
        return self.world.start("destroy", *flags, env=self.terraform.env, cwd=folder)

    def kill_at(self, hook: Callable[[Callable], object], start: Callable[[], Run]) -> Run:
        """Kills the run while the first call that `hook` intercepts is held, and waits for its Terraform to end."""
        is_reached, is_dead = threading.Event(), threading.Event()

        def hold(_request: object, forward: Callable) -> object:
            is_reached.set()
            is_dead.wait()
            return forward()

        rule = hook(hold)
        try:
            run = start()
            until(lambda: is_reached.is_set() or run.process.poll() is not None, "the moment to kill", PATIENCE)
            run.process.kill()
            run.process.wait()
        finally:
            rule.lift()
            is_dead.set()
        until(lambda: not self.running(), "Terraform to end", PATIENCE)
        assert run.wait().code == -signal.SIGKILL, "the run has ended before the moment came"
        return run

    def commands(self) -> list[list[str]]:
        """The words of each of Terraform's commands so far, after its process id."""
        return [line.split() for line in self.log.read_text().splitlines()]

    def count(self, verb: str) -> int:
        return sum(next(it for it in words if not it.startswith("-")) == verb for _, *words in self.commands())

    def running(self) -> list[int]:
        """An id may have gone to another process since, but not to one in this world's folder."""

        def is_ours(process: str) -> bool:
            with contextlib.suppress(OSError):
                return Path(f"/proc/{process}/cwd").readlink().is_relative_to(self.world.folder)
            return False

        return [int(process) for process, *_ in self.commands() if is_ours(process)]

    def close(self) -> None:
        for process in self.running():
            with contextlib.suppress(ProcessLookupError):
                os.kill(process, signal.SIGKILL)
