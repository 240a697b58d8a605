"""Generates the parts of docs/reference that the code already states."""

import functools
import json
import re
import subprocess
import tomllib
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import yaml

from .runs import BINARY, ROOT

Schema = dict[str, Any]
SECTION = re.compile(r"(<!-- generated: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)
OPTION = re.compile(r"^ {2,6}((?:-\w, )?--\S+(?: <\S+>)?|[<\[][A-Z]+[>\]])\s+(.*(?:\n {8,}\S.*)*)", re.MULTILINE)


@functools.cache
def printed(*arguments: str) -> str:
    return subprocess.check_output(["lastout", *arguments], executable=BINARY, env={}, text=True)


def one_line(text: str) -> str:
    return " ".join(text.split())


def sentence(text: str) -> str:
    return one_line(text).removesuffix(".") + "."


def ticked(values: list[Any]) -> str:
    return ", ".join(f"`{it}`" for it in values)


def summaries() -> dict[str, str]:
    listing = printed("-h").split("Commands:\n")[1].split("\n\n")[0]
    found = re.findall(r"^  (\S+) +(.*(?:\n {8,}.*)*)", listing, re.MULTILINE)
    return {name: sentence(text) for name, text in found if name != "help"}


def takers() -> dict[str, list[str]]:
    """By the line that describes an argument or flag, the commands that take it."""
    commands = defaultdict(list)
    for command in summaries():
        for name, text in OPTION.findall(printed(command, "-h")):
            text = re.sub(r"\[env: (\w+)=\]", r"[`\1`]", one_line(text))
            if name != "-h, --help":
                commands[f"`{re.sub('[<>]', '', name).removesuffix('...')}`: {text}"].append(command)
    return commands


def commands() -> Iterator[str]:
    flags = takers()
    for command, summary in summaries().items():
        usage = re.search(r"Usage: lastout (.*)", printed(command, "-h"))[1]
        yield f"- **`{re.sub('[<>]', '', usage.replace(' [OPTIONS]', ''))}`**: {summary}"
        yield from (f"  - {line}" for line, names in flags.items() if names == [command])


def shared_flags() -> Iterator[str]:
    groups = defaultdict(list)
    for line, names in takers().items():
        if len(names) > 1:
            groups[tuple(names)].append(line)
    for names, lines in sorted(groups.items(), key=lambda it: -len(it[0])):
        yield f"- For {'every command' if names == tuple(summaries()) else ', '.join(names)}:"
        yield from (f"  - {line}" for line in lines)


def keys_of(table: Schema, indent: str = "") -> Iterator[str]:
    """Required keys first and durations last, since a description may refer to the key before it."""
    required, keys = table.get("required", []), table.get("properties", {})
    for name, key in sorted(keys.items(), key=lambda it: (it[0] not in required, "$ref" in it[1])):
        if "description" in key:
            values = key.get("enum") or key.get("items", {}).get("enum")
            notes = ["required"] * (name in required) + ([ticked(values)] if values else [])
            yield f"{indent}- `{name}`{''.join(f' ({it})' for it in notes)}: {key['description']}"
            yield from keys_of(key, indent + "  ")


def plan_keys() -> Iterator[str]:
    schema = json.loads(printed("schema"))
    step, top = schema["definitions"]["step"], schema["properties"]
    yield from keys_of({"properties": {name: top[name] for name in ("kind", "extends")}})
    yield f"- `[cluster]`: {top['cluster']['description']} Its keys are {ticked(list(top['cluster']['properties']))}."
    yield "- In `[defaults]`, or in any step:"
    yield from keys_of(schema["definitions"]["shared"], "  ")
    yield "- In any `[step.NAME]`, beside its `action`:"
    yield from keys_of({"properties": {name: it for name, it in step["properties"].items() if name != "action"}}, "  ")


def keys_by_action() -> dict[str, Schema]:
    rules = json.loads(printed("schema"))["definitions"]["step"]["allOf"]
    return {rule["if"]["properties"]["action"]["const"]: rule["then"] for rule in rules}


def action_keys() -> Iterator[str]:
    for action, table in keys_by_action().items():
        if "properties" in table:
            yield f"- **`{action}`**"
            yield from keys_of(table, "  ")


def shipped_plans() -> Iterator[str]:
    for name in json.loads(printed("schema"))["properties"]["extends"]["enum"]:
        plan = tomllib.loads((ROOT / f"plans/{name}.toml").read_text())
        yield f"- [`{name}`](../../plans/{name}.toml) ({plan['kind']}): {', '.join(plan['step'])}"


def report_fields() -> Iterator[str]:
    schema, seen = json.loads(printed("schema", "report")), set()

    def resolved(field: Schema) -> Schema:
        field = (field.get("allOf") or field.get("anyOf") or [field.get("items", field)])[0]
        return schema["definitions"].get(field.get("$ref", "").rpartition("/")[2], field)

    def describe(table: Schema, indent: str) -> Iterator[str]:
        plain, lines = [], []
        for name in table["required"]:
            field, kind = table["properties"][name], resolved(table["properties"][name])
            name += "[]" * ("items" in field)
            values = kind.get("enum") or ([kind["const"]] if "const" in kind else [])
            head = f"`{name}`" + (f" ({ticked(values)})" if values else "")
            is_new = "properties" in kind and id(kind) not in seen
            if is_new or "description" in field:
                lines.append(f"{indent}- {head}: {field.get('description', '')}".rstrip())
            else:
                plain.append(head)
            if is_new:
                seen.add(id(kind))
                lines += describe(kind, indent + "  ")
        yield from ([f"{indent}- {', '.join(plain)}"] if plain else []) + lines

    return describe(schema, "")


def entry(name: str, default: str | None, description: str) -> str:
    return f"- `{name}`{f' (default `{default}`)' if default else ''}: {sentence(description)}"


def action_part(part: str) -> Iterator[str]:
    for name, it in yaml.safe_load((ROOT / "action.yml").read_text())[part].items():
        yield entry(name, it.get("default"), it["description"])


def module_inputs() -> Iterator[str]:
    text = (ROOT / "terraform/variables.tf").read_text()
    for name, body in re.findall(r'^variable "(\w+)" \{\n(.*?)^\}', text, re.DOTALL | re.MULTILINE):
        keys = dict(re.findall(r"^  (\w+) += (.*)", body, re.MULTILINE))
        default = keys.get("default")
        yield entry(name, None if default == "null" else default, json.loads(keys["description"]))


GENERATORS: dict[str, Callable[[], Iterator[str]]] = {
    "commands": commands,
    "shared-flags": shared_flags,
    "plan-keys": plan_keys,
    "action-keys": action_keys,
    "shipped-plans": shipped_plans,
    "report-fields": report_fields,
    "action-inputs": lambda: action_part("inputs"),
    "action-outputs": lambda: action_part("outputs"),
    "module-inputs": module_inputs,
}


def regenerated(text: str) -> str:
    return SECTION.sub(lambda it: it[1] + "".join(f"{line}\n" for line in GENERATORS[it[2]]()) + it[3], text)
