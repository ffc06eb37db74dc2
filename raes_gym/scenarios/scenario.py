"""A scenario file, parsed and compiled by raes."""

import copy
import functools
import json
import os
from collections.abc import Iterator, Mapping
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
    agent: str
    extensions: "Extensions" = field(repr=False, compare=False)
    contract_addresses: tuple[str, ...]  # in the order of the agent's `actions`
    visible_refs: tuple[str, ...]  # the channels that a view rule shows; action contracts are not among them
    not_enforced: tuple[str, ...]  # the sections and fields that are only kept

    @property
    def env_id(self) -> str | None:
        return self.extensions.env.id

    @property
    def env_kwargs(self) -> dict[str, Any]:
        return copy.deepcopy(self.extensions.env.kwargs)

    @property
    def boundary(self) -> Any:
        """The participant's compiled observation boundary."""
        from raes_gym.scenarios.sdl import surface_parts

        return surface_parts(self.model, f"participant.behavior.{self.agent}")[1]

    def bind(self, observation_space: Space, action_space: Space, step_seconds: float | None) -> Rules:
        """The rules for an env with these spaces. Raises `ScenarioError` if they do not fit."""
        with naming(self.source):
            return Rules(self, observation_space, action_space, step_seconds)


def is_scenario_path(name: object) -> bool:
    """Whether `name` means a scenario file rather than a Gymnasium id."""
    if isinstance(name, str):
        return name.lower().endswith(SUFFIXES) or name.startswith(EXAMPLE_PREFIX)
    return isinstance(name, os.PathLike)


def example_scenarios() -> dict[str, Path]:
    """The files that come with the package, by the names that stand for them, such as "example:hopper"."""
    return {EXAMPLE_PREFIX + path.name.partition(".")[0]: path for path in sorted(_EXAMPLES.glob("*.yaml"))}


def load_scenario(
    path: str | os.PathLike[str], agent: str | None = None, variables: Mapping[str, Any] | None = None
) -> Scenario:
    """Read a scenario file, or one of `example_scenarios()`, for one of its agents."""
    source = os.fspath(path)
    with naming(source):
        text = read_scenario_text(source)
        if not isinstance(variables, Mapping | None):
            raise ScenarioError(f"variables must map names to values, and is {variables!r:.60}.")
    if agent is None and not variables:
        return _loaded(text, source)
    return _as_played(text, source, agent, variables or {})


@functools.lru_cache(maxsize=64)
def _loaded(text: str, source: str) -> Scenario:
    scenario = parse_scenario(text, source)
    from raes_gym.scenarios.completion import needs_unknown

    contracts = (scenario.model.action_contracts[address].spec for address in scenario.contract_addresses)
    return _as_played(text, source, None, {}) if any(map(needs_unknown, contracts)) else scenario


def _as_played(text: str, source: str, agent: str | None, variables: Mapping[str, Any]) -> Scenario:
    from raes_gym.scenarios.sdl import as_played

    with naming(source):
        text = as_played(text, agent, variables)
    return parse_scenario(text, source)


def read_scenario_text(source: str) -> str:
    """The text of a file or an example, if it is within the limits of size and shape."""
    path = Path(source)
    if source.startswith(EXAMPLE_PREFIX):
        if source not in (examples := example_scenarios()):
            raise ScenarioError(f"no such example. There are {listed(examples)}.")
        path = examples[source]
    try:
        with path.expanduser().open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        _check_size(len(data))
        text = data.decode(json.detect_encoding(data)).replace("\r\n", "\n")
    except OSError as error:
        raise ScenarioError(f"{error.strerror}. `raes-gym scenario` writes a scenario file.") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ScenarioError(f"line {line} is not UTF-8. Save the file as UTF-8.") from None
    _check_shape(text)
    return text


@functools.lru_cache(maxsize=64)
def parse_scenario(text: str, source: str = "scenario") -> Scenario:
    """Parse and compile SDL text. `source` names it in messages."""
    with naming(source):
        _check_size(len(text))
        _check_shape(text)
        from raes_gym.scenarios.sdl import compile_sdl  # late, as importing raes takes seconds

        return Scenario(text=text, source=source, **compile_sdl(text)._asdict())


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ScenarioError(f"a scenario may be at most {MAX_BYTES // 1024} KiB, and this one is larger.")


@functools.lru_cache(maxsize=64)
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
def naming(source: str) -> Iterator[None]:
    try:
        yield
    except ScenarioError as error:
        raise ScenarioError(f"{source}: {error}") from None
