"""SDL as plain values, read by raes and written back, with values for its variables."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import zip_longest
from typing import Any, TypeAlias

import raes
import yaml

from raes_gym.core.errors import ScenarioError
from raes_gym.core.quarantine import holds_credential
from raes_gym.core.wording import listed

Document: TypeAlias = dict[str, Any]

LIMITS = raes.SDLParserLimits(max_expanded_nodes=40_000)  # with every alias written out


def read_document(text: str) -> Document:
    """Without raes's cross-checks, whose complaints about what is refused anyway would only mislead."""
    with explained(text):
        return values_of(raes.parse_sdl(text, limits=LIMITS, skip_semantic_validation=True))


def values_of(scenario: Any) -> Document:
    document: Document = scenario.model_dump(mode="json", by_alias=True, exclude_unset=True)
    return document


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


# raes reads more forms of number than PyYAML, such as 1e5, so text that resembles one is quoted.
_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+.\d][-+.\w]*$"), "-+.0123456789")


def write_document(document: Document) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, default_flow_style=None, width=110)


def give_values(document: Document, variables: Mapping[str, Any]) -> None:
    """Make each value its variable's default, so that the text alone says what was played."""
    declared = document.get("variables", {})
    if unknown := [name for name in variables if name not in declared]:
        raise ScenarioError(f"variables: it has no {listed(unknown)}. It declares {listed(declared)}.")
    for name, value in variables.items():
        value = value.item() if hasattr(value, "item") else value  # a NumPy number
        if not isinstance(value, str | int | float):
            raise ScenarioError(f"variables.{name}: give a text, a number or a boolean, not {value!r:.60}.")
        if isinstance(value, str) and declared[name]["type"] != "string":  # as from a command line
            with suppress(ValueError):  # raes will name the type that is due
                value = json.loads(value.lower())
        declared[name] |= {"default": value, "required": False}


def without_credentials(variables: Mapping[str, Any]) -> dict[str, Any]:
    """The values that a run or a new file may hold."""
    return {
        name: "withheld" if isinstance(value, str) and holds_credential({name: value}) else value
        for name, value in variables.items()
    }


@contextmanager
def explained(text: str) -> Iterator[None]:
    """Turn raes's findings into one error, each with its field and line where raes knows them."""
    try:
        yield
    except raes.SDLError as error:
        raise ScenarioError(_findings(error, text.splitlines())) from None


def _findings(error: Any, lines: list[str]) -> str:
    findings = []
    for item, text in zip_longest(getattr(error, "diagnostics", ()), getattr(error, "errors", ())):
        if item is not None:
            field, line = item.pointer.strip("/").replace("/", "."), item.primary_range.start.line
            # Quoting broken YAML shows what an editor hides, such as a no-break space.
            place = field or "near " + repr("\n".join(each[:80] for each in lines[max(line - 2, 0) : line]))
            # raes takes an extension that has slipped out of its section for a misspelt field.
            strayed = "Structural field 'x-raes-gym:" in item.message
            message = "this belongs under `extensions:`. Indent it to there." if strayed else item.message
            text = f"{place} (line {line}): {message}"
        findings.append(text[:500])
    return "\n  ".join(findings[:5]) or str(error)[:500]
