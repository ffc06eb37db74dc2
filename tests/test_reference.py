"""docs/reference.md states the real signatures and options."""

import inspect
import re
from pathlib import Path

import typer.main

import raes_gym
from raes_gym.cli.main import app

REFERENCE = (Path(__file__).parents[1] / "docs/reference.md").read_text(encoding="utf-8")
SECTIONS = dict(section.split("\n", 1) for section in REFERENCE.split("\n## ")[1:])
OWNERS = {"Names in `raes_gym`": raes_gym, "`Run`": raes_gym.Run, "`Episode`": raes_gym.Episode}


def spelled(function):
    """As the page spells it, with no annotations. A keyword's default may be left out."""
    parameters = inspect.signature(function).parameters.values()
    bare = inspect.Signature(
        [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    )
    return without_keyword_defaults(str(bare)[1:-1])


def without_keyword_defaults(parameters):
    positional, star, keywords = parameters.partition("*, ")
    return positional + star + re.sub(r"=[^,]+", "", keywords)


def test_each_signature_is_the_real_one():
    checked = 0
    for heading, owner in OWNERS.items():
        first_cells = " ".join(re.findall(r"(?m)^\| (`.*?) \|", SECTIONS[heading]))
        for name, stated in re.findall(r"`(\w+)\(([^`]*)\)`", first_cells):
            real, stated = spelled(getattr(owner, name)), without_keyword_defaults(stated)
            assert real.startswith(stated[:-3]) if stated.endswith("...") else real == stated, (name, real)
            checked += 1
    assert checked > 30


def test_each_verb_has_the_options_that_are_listed():
    rows = dict(re.findall(r"(?m)^\| \[`(\w+)(.*)", SECTIONS["The command"]))
    shared = SECTIONS["The command"].partition("`run` and `serve` share")[2]
    verbs = typer.main.get_command(app).commands
    assert rows.keys() == verbs.keys()
    for name, verb in verbs.items():
        listed = set(re.findall(r"--[a-z-]+", rows[name] + (shared if name in ("run", "serve") else "")))
        listed |= set() if name in ("report", "export", "scenario") else {"--json"}
        listed |= set() if name in ("compare", "scenario", "seal", "sign") else {"--import"}
        real = {(each.secondary_opts or each.opts)[0] for each in verb.params}
        assert listed == {option for option in real if option.startswith("--")}, name
