"""Runs Terraform or OpenTofu on a root module, beside a copy of lastout's own."""

import json
import shlex
import shutil

from .install import provider_mirror
from .runs import BINARY, ROOT, Run

ARN = "arn:aws:eks:eu-west-1:123456789012:cluster/c1"
MODULE = ROOT / "terraform"


def words(text):
    """Without the line breaks that Terraform puts into an error."""
    return " ".join(text.split())


class Terraform:
    """The root module finds lastout's at `./lastout`. The PATH holds lastout and nothing else."""

    def __init__(self, world, root_module, program="terraform", env=None):
        self.world, self.program, self.folder = world, shutil.which(program), world.folder / "root"
        self.binary, self.settings = world.folder / "lastout", world.folder / "terraform.rc"
        self.binary.symlink_to(BINARY)
        # With no `direct` block, no registry is asked.
        mirror = f'filesystem_mirror {{ path = "{provider_mirror()}" }}'
        self.settings.write_text(f"provider_installation {{\n{mirror}\n}}")
        self.env = {"PATH": world.folder, "CHECKPOINT_DISABLE": "1", "TF_CLI_CONFIG_FILE": self.settings} | (env or {})
        self.use(root_module)
        assert self.run("init").code == 0

    def use(self, root_module):
        shutil.rmtree(self.folder / "lastout", ignore_errors=True)
        shutil.copytree(MODULE, self.folder / "lastout")
        (self.folder / "main.tf").write_text(root_module)

    def wrap(self, script):
        """Puts a shell script in the binary's place, in which `$real` is the binary."""
        self.binary.unlink()
        self.binary.write_text(f"#!/bin/sh\nreal={shlex.quote(str(BINARY))}\n{script}\n")
        self.binary.chmod(0o755)

    def hurry(self, plan):
        """Cuts short the idle waits of a shipped plan that the module asks for by name."""
        swap = f'[ "$it" = {plan} ] && it={self.world.plan_file(plan)}'
        self.wrap(f'for it; do shift; {swap}; set -- "$@" "$it"; done; exec "$real" "$@"')

    def start(self, verb, *flags, env=None, tears_down=False, **variables):
        self.world.await_pods()
        env = self.env | (env or {})
        env |= {
            f"TF_VAR_{name}": json.dumps(it) if isinstance(it, dict | list) else it for name, it in variables.items()
        }
        flags = ["-no-color", "-input=false", *flags, *(["-auto-approve"] if verb in ("apply", "destroy") else [])]
        # For the judge, only a teardown may write, and one that succeeds must leave no instance.
        command = "apply" if verb == "destroy" or tears_down else "plan"
        return Run(self.world, [self.program, verb, *flags], command=command, env=env, cwd=self.folder)

    def run(self, verb, *flags, **options):
        return self.start(verb, *flags, **options).wait()

    def instances(self):
        """What the state holds, by the resource's name."""
        state = json.loads((self.folder / "terraform.tfstate").read_text())
        return {it["name"]: instance for it in state["resources"] for instance in it["instances"]}

    def resources(self):
        return sorted(self.instances())
