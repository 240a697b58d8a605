"""Imports point down the layout, and no two files of the product import each other, however indirectly."""

import graphlib
import re

from lab.runs import ROOT

SOURCE = ROOT / "src"
LAYERS = ["cli", "report", "actions", "drain", "run", "leftovers", "cluster", "k8s", "aws", "plan", "engine"]
PERMIT = ("run", "write", "permit")


def module_of(file):
    return tuple(part for part in file.relative_to(SOURCE).with_suffix("").parts if part not in ("mod", "lib"))


def paths_in(tree, start=()):
    """`a::{b, c::d}` is `a::b` and `a::c::d`."""
    while inner := re.search(r"([\w:]*)\{([^{}]*)\}", tree):
        flat = ",".join(inner[1] + it.strip() for it in inner[2].split(",") if it.strip())
        tree = tree.replace(inner[0], flat)
    return [(*start, *it.strip().split(" as ")[0].split("::")) for it in tree.split(",")]


def absolute(path):
    parts = []
    for part in path:
        parts = [] if part == "crate" else parts[:-1] if part == "super" else parts + [part] * (part != "self")
    return tuple(parts)


def imports():
    """By module, those that define what it names."""
    files = [it for it in SOURCE.rglob("*.rs") if not {"simulator", "tests", "testing"} & set(module_of(it))]
    code = {module_of(it): re.sub(r"//.*", "", it.read_text().split("#[cfg(test)]\nmod tests {")[0]) for it in files}

    def named(module, pattern):
        return [absolute(path) for tree in re.findall(pattern, code[module]) for path in paths_in(tree, module)]

    exported = {(*module, path[-1]): path for module in code for path in named(module, r"(?m)^pub use ([^;]*);")}

    def definer(path):
        for end in range(2, len(path) + 1):
            if path[:end] in exported and path[:end] not in code:
                return definer(exported[path[:end]] + path[end:])
        return next(path[:end] for end in range(len(path), -1, -1) if path[:end] in code)

    pattern = r"\b((?:crate|super|self)::(?:[\w:]*\{[^;]*\}(?=;)|[\w:]*\w))"
    code = {module: re.sub(r"(?m)^pub use [^;]*;", "", text) for module, text in code.items()}
    return {module: set(map(definer, named(module, pattern))) - {module} for module in code}


def test_imports_point_down_the_layout():
    def depth(module):
        return LAYERS.index(module[0]) if module[0] in LAYERS else len(LAYERS)

    edges = [(module, other) for module, others in imports().items() for other in others if module and other]
    assert (("drain", "decide"), ("drain", "join")) in edges
    assert [(it, other) for it, other in edges if depth(other) < depth(it) and other != PERMIT] == []


def test_no_files_import_each_other():
    graphlib.TopologicalSorter(imports()).prepare()
