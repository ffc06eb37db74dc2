"""A scenario file, parsed and compiled by raes."""

import copy
import functools
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from raes_gym.core.batches import Space
from raes_gym.core.errors import ScenarioError
from raes_gym.core.wording import listed
from raes_gym.scenarios.rules import Rules

if TYPE_CHECKING:
    from raes_gym.scenarios.extensions import Extensions

MAX_BYTES = 256 * 1024
# raes takes time quadratic in the length of some lists.
_LIMITS = {"levels of depth": 32, "items in one list or mapping": 2048, "YAML nodes": 20_000}
SUFFIXES = (".yaml", ".yml", ".sdl")
EXAMPLE_PREFIX = "example:"
_EXAMPLES = Path(__file__).with_name("examples")


@dataclass(frozen=True)
class Scenario:
    """What one participant may see, do and spend. Addresses are keys of raes's compiled `model`."""

    text: str = field(repr=False)
    source: str = field(compare=False)  # the file, for messages
    name: str
    digest: str  # raes's canonical digest. It covers hidden limits, so it is not for the participant.
    model: Any = field(repr=False, compare=False)
    extensions: "Extensions" = field(repr=False, compare=False)
    contract_addresses: tuple[str, ...]  # in the order of the agent's `actions`
    visible_refs: tuple[str, ...]  # the channels that a view rule shows; action contracts are not among them

    @property
    def env_id(self) -> str | None:
        return self.extensions.env.id

    @property
    def env_kwargs(self) -> dict[str, Any]:
        return copy.deepcopy(self.extensions.env.kwargs)

    def bind(self, observation_space: Space, action_space: Space, step_seconds: float | None) -> Rules:
        """The rules for an env with these spaces. Raises `ScenarioError` if they do not fit."""
        with _naming(self.source):
            return Rules(self, observation_space, action_space, step_seconds)


def is_scenario_path(name: object) -> bool:
    """Whether `name` means a scenario file rather than a Gymnasium id."""
    if isinstance(name, str):
        return name.lower().endswith(SUFFIXES) or name.startswith(EXAMPLE_PREFIX)
    return isinstance(name, os.PathLike)


def example_scenarios() -> dict[str, Path]:
    """The files that come with the package, by the names that stand for them, such as "example:hopper"."""
    return {EXAMPLE_PREFIX + path.name.partition(".")[0]: path for path in sorted(_EXAMPLES.glob("*.yaml"))}


def load_scenario(path: str | os.PathLike[str]) -> Scenario:
    """Read a scenario file, or one of `example_scenarios()`."""
    source = os.fspath(path)
    with _naming(source):
        if source.startswith(EXAMPLE_PREFIX):
            if source not in (examples := example_scenarios()):
                raise ScenarioError(f"no such example. There are {listed(examples)}.")
            path = examples[source]
        try:
            with Path(path).expanduser().open("rb") as file:
                data = file.read(MAX_BYTES + 1)
            _check_size(len(data))
            text = data.decode(json.detect_encoding(data))
        except OSError as error:
            raise ScenarioError(f"{error.strerror}. `raes-gym scenario` writes a scenario file.") from None
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            raise ScenarioError(f"line {line} is not UTF-8. Save the file as UTF-8.") from None
    return parse_scenario(text.replace("\r\n", "\n"), source)


@functools.lru_cache(maxsize=64)
def parse_scenario(text: str, source: str = "scenario") -> Scenario:
    """Parse and compile SDL text. `source` names it in messages."""
    with _naming(source):
        _check_size(len(text))
        _check_shape(text)
        # Late, as importing raes takes seconds.
        from raes_gym.scenarios.extensions import read_extensions
        from raes_gym.scenarios.sdl import SHOWN, check_effects, check_references, compile_sdl

        name, digest, model = compile_sdl(text)
        (participant,) = model.participant_behaviors.values()
        (boundary,) = model.observation_boundaries.values()
        (specification,) = model.behavior_specifications.values()
        extensions = read_extensions(specification.spec["extensions"])
        check_references(participant, boundary, specification, extensions)
        contracts = tuple(participant.action_contract_addresses)
        rules = boundary.spec["view_rules"]
        is_shown = {rule["information_ref"]: rule["disposition"] in SHOWN for rule in rules}
        withheld = {ref for ref, shown in is_shown.items() if not shown} | set(boundary.hidden_refs)
        for address in contracts:
            check_effects(model.action_contracts[address], withheld)
    return Scenario(
        text=text,
        source=source,
        name=name,
        digest=digest,
        model=model,
        extensions=extensions,
        contract_addresses=contracts,
        visible_refs=tuple(ref for ref, shown in is_shown.items() if shown and ref not in contracts),
    )


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ScenarioError(f"a scenario may be at most {MAX_BYTES // 1024} KiB, and this one is larger.")


def _check_shape(text: str) -> None:
    """Stop at the first node too many. raes has such limits too, but builds the whole tree first."""
    import yaml

    nodes, sizes = 0, [0]  # the nodes so far in each open collection
    with suppress(yaml.YAMLError):  # raes will say what is wrong
        for event in yaml.parse(text, yaml.SafeLoader):
            if isinstance(event, yaml.NodeEvent):
                nodes, sizes[-1] = nodes + 1, sizes[-1] + 1
            if isinstance(event, yaml.CollectionStartEvent):
                sizes.append(0)
            elif isinstance(event, yaml.CollectionEndEvent):
                sizes.pop()
            for count, (what, limit) in zip((len(sizes) - 1, sizes[-1], nodes), _LIMITS.items(), strict=True):
                if count > limit and event.start_mark:
                    line = event.start_mark.line + 1
                    raise ScenarioError(f"line {line} goes past the limit of {limit:,} {what}.")


@contextmanager
def _naming(source: str) -> Iterator[None]:
    try:
        yield
    except ScenarioError as error:
        raise ScenarioError(f"{source}: {error}") from None
