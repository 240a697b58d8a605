"""Judges the mutants that cargo-mutants lists on standard input, in the copy of the crate that is named.

A build takes minutes, so all mutants go into one build, each as a second body of its function.
`MUTANT` chooses among them. A mutant meets only the tests that reach it, and stops at the first that fails.
"""

import collections
import itertools
import json
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# Too slow to run for each mutant.
SKIPPED = ("seeds", "crashes", "twenty_clusters")
SWITCH = """
fn is_mutant(number: usize) -> bool {
    use std::sync::{LazyLock, Mutex};
    static CHOSEN: LazyLock<Option<usize>> = LazyLock::new(|| std::env::var("MUTANT").ok()?.parse().ok());
    static REACHED: Mutex<std::collections::BTreeSet<usize>> = Mutex::new(std::collections::BTreeSet::new());
    if CHOSEN.is_none() && REACHED.lock().unwrap().insert(number) {
        eprintln!("reaches mutant {number}");
    }
    *CHOSEN == Some(number)
}
"""
Test = collections.namedtuple("Test", "seconds binary name reaches")


def offsets(text, span):
    starts = [0, *itertools.accumulate(map(len, text.splitlines(keepends=True)))]
    return [starts[span[end]["line"] - 1] + span[end]["column"] - 1 for end in ("start", "end")]


def body_of(text, function):
    """By rustfmt's layout: a body opens at the end of a line that is indented as its `fn` is."""
    start, end = offsets(text, function["span"])
    indent = " " * (function["span"]["start"]["column"] - 1)
    opening = re.compile(rf"^{indent}(?![ /#]).*{{\n", re.MULTILINE).search(text, start - len(indent))
    return opening.end(), end - 1


def switch_in(text, mutants):
    """Returns the new text, and for each of its lines the mutants that an error there rules out."""
    functions, pieces, done = collections.defaultdict(dict), [], 0
    for number, mutant in mutants.items():
        functions[body_of(text, mutant["function"])][number] = mutant
    for (start, end), own in sorted(functions.items()):
        pieces.append((text[done:start], []))
        # Two closures never have the same type.
        is_lazy = "impl Iterator" in next(iter(own.values()))["function"]["return_type"]
        form = "Vec::from_iter({{\n{}\n}}).into_iter()" if is_lazy else "{{\n{}\n}}"
        for number, mutant in own.items():
            cut, resume = offsets(text, mutant["span"])
            body = form.format(text[start:cut] + mutant["replacement"] + text[resume:end])
            pieces.append((f"if crate::is_mutant({number}) {{ return {body}; }}\n", [number]))
        pieces.append((form.format(text[start:end]) + "\n", list(own)))
        done = end
    pieces.append((text[done:], []))
    blame = [numbers for piece, numbers in pieces for _ in range(piece.count("\n"))]
    return "".join(piece for piece, _ in pieces), blame


def build(mutants):
    """Returns the test binaries, having taken those that do not compile out of `mutants`."""
    texts = {it["file"]: Path(it["file"]).read_text() for it in mutants.values()}
    with open("src/lib.rs", "a") as root:
        root.write(SWITCH)
    while True:
        blame = {}
        for file, text in texts.items():
            switched, blame[file] = switch_in(text, {n: it for n, it in mutants.items() if it["file"] == file})
            Path(file).write_text(switched)
        command = ["cargo", "test", "--locked", "--quiet", "--lib", "--test=simulator", "--no-run"]
        command.append("--message-format=json")
        said = list(map(json.loads, subprocess.run(command, stdout=subprocess.PIPE).stdout.splitlines()))
        if said[-1]["success"]:
            return [it["executable"] for it in said if it.get("executable") and it["profile"]["test"]]
        errors = [it["message"] for it in said if it.get("message", {}).get("level") == "error"]
        places = [written_at(span) for error in errors for span in error["spans"] if span["is_primary"]]
        unfit = {number for file, line in places if file in blame for number in blame[file][line - 1]}
        assert unfit, "".join(error["rendered"] for error in errors)
        for number in unfit:
            del mutants[number]


def written_at(span):
    return written_at(span["expansion"]["span"]) if span["expansion"] else (span["file_name"], span["line_start"])


def run(binary, name, mutant="", seconds=600):
    # A mutant may loop, and allocate as it does.
    command = ["prlimit", f"--data={2**32}", "timeout", str(seconds), binary, "--exact", "--nocapture", name]
    environment = os.environ | {"MUTANT": str(mutant), "INSTA_UPDATE": "no"}
    return subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace")


def trace(binary, name):
    started, ran = time.monotonic(), run(binary, name)
    assert ran.returncode == 0, ran.stderr
    return Test(
        time.monotonic() - started, binary, name, set(map(int, re.findall(r"reaches mutant (\d+)", ran.stderr)))
    )


def main():
    os.chdir(sys.argv[1])
    listed = json.load(sys.stdin)
    # An operator in a constant has no body to be switched in.
    mutants = {number: it for number, it in enumerate(listed) if it["function"]}
    binaries = build(mutants)
    skips = [f"--skip={it}" for it in SKIPPED]
    lists = {binary: subprocess.check_output([binary, "--list", *skips], text=True) for binary in binaries}
    names = [(binary, name) for binary, text in lists.items() for name in re.findall(r"(\S+): test", text)]
    catches = collections.defaultdict(collections.Counter)

    def is_caught(number):
        caught_by = catches[mutants[number]["file"]]
        reaching = [it for it in tests if number in it.reaches]
        for test in sorted(reaching, key=lambda it: (-caught_by[it.name], it.seconds)):
            if run(test.binary, test.name, number, seconds=5 + 10 * test.seconds).returncode:
                caught_by[test.name] += 1
                return True
        print("missed:" if reaching else "not reached:", mutants[number]["name"], flush=True)
        return False

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        tests = list(pool.map(lambda it: trace(*it), names))
        caught = sum(pool.map(is_caught, mutants))
    print(
        f"{len(listed)} mutants: {caught} caught, {len(mutants) - caught} not, {len(listed) - len(mutants)} not built"
    )
    sys.exit(caught < len(mutants))


main()
