"""What was played: the env, its spaces and its scenario. All episodes of one recorder share it."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

from gymnasium import spaces

from raes_gym.core.argument_json import canonical_json
from raes_gym.core.batches import Space
from raes_gym.core.checks import one_or_several
from raes_gym.core.codec import Codec
from raes_gym.core.errors import InputError
from raes_gym.core.model import Model
from raes_gym.core.space_json import space_from_json, space_to_json
from raes_gym.episodes.backend import MISSING_RECORDS, Backend
from raes_gym.episodes.recipe import Recipe
from raes_gym.episodes.scenario_fit import check_fit
from raes_gym.scenarios.authoring import implied_scenario
from raes_gym.scenarios.rules import Rules
from raes_gym.scenarios.scenario import Scenario, parse_scenario

if TYPE_CHECKING:
    from raes_gym.contracts.records import Records

# The three sequences of rows that make up an episode. Infos are kept on request, outside the digest.
OBSERVATIONS, ACTIONS, INFOS = "observations", "actions", "infos"


class Bounds(Model):
    """What readers need of an authored scenario, noted so that they need not load `raes` to compile it."""

    name: str
    digest: str
    action_space: dict[str, Any]  # the participant's
    limits: dict[str, float]
    fault_budgets: list[str]
    not_enforced: list[str] | None = None  # the sections that describe the world around the participant

    @classmethod
    def of(cls, rules: Rules) -> "Bounds":
        return cls(
            name=rules.scenario.name,
            digest=rules.scenario.digest,
            action_space=space_to_json(rules.action_space),
            limits=dict(rules.limits),
            fault_budgets=sorted(rules.fault_budgets),
            not_enforced=list(rules.scenario.not_enforced) or None,
        )


class SelfDescribing(Protocol):
    """What a simulator says of itself."""

    recipe: Recipe
    observation_space: Space
    action_space: Space
    step_seconds: float | None

    @property
    def slot_recipes(self) -> Mapping[int, Recipe]:
        """Those that differ from `recipe`."""


class Task(Model):
    env: Recipe
    observation_space: dict[str, Any]  # the simulator's, as is the action space
    action_space: dict[str, Any]
    step_seconds: float | None = None
    scenario: str  # SDL: authored, or implied by the spaces
    bounds: Bounds | None = None  # None for an implied scenario
    info_keys: list[str]
    slot_recipes: dict[int, Recipe] | None = None  # of the slots whose env is not `env`
    backend: Backend | None = None  # if the env is a RAES backend

    @classmethod
    def of(
        cls,
        simulator: SelfDescribing,
        scenario: Scenario | None = None,
        info_keys: Iterable[str] = (),
        first_slot: int = 0,
    ) -> "Task":
        """`first_slot` is the place of the simulator's first slot in its vector env."""
        observation_space, action_space = simulator.observation_space, simulator.action_space
        step_seconds = simulator.step_seconds
        keys = one_or_several(info_keys)
        if not all(isinstance(key, str) for key in keys):
            raise InputError(f"info_keys must be names of info values, as in ['x_position'], not {keys!r}.")
        observed, acted = space_to_json(observation_space), space_to_json(action_space)
        rules = scenario.bind(observation_space, action_space, step_seconds) if scenario else None
        envs = getattr(simulator, "envs", ())
        envs = envs if isinstance(envs, Sequence) else ()  # only a plain simulator has one for each slot
        others = simulator.slot_recipes
        if rules:
            for slot, recipe in {0: simulator.recipe, **others}.items():
                check_fit(rules, recipe, envs[slot] if envs else None)
        backend = getattr(envs[0].unwrapped, "raes_backend", None) if envs else None
        if backend and not backend.governed:
            keys.append(MISSING_RECORDS)
        return cls(
            env=simulator.recipe,
            observation_space=observed,
            action_space=acted,
            step_seconds=step_seconds,
            scenario=scenario.text if scenario else implied_scenario(observation_space, action_space),
            bounds=Bounds.of(rules) if rules else None,
            info_keys=sorted({*keys, *(rules.info_keys if rules else ())}),
            slot_recipes={first_slot + slot: recipe for slot, recipe in others.items()} or None,
            backend=backend,
        )

    @property
    def name(self) -> str:
        return self.bounds.name if self.bounds else self.env.name

    @property
    def not_enforced(self) -> list[str]:
        """The parts of its scenarios that are kept with the run, and that raes_gym does not enforce."""
        own = self.bounds.not_enforced if self.bounds else None
        return [*(own or ()), *(self.backend.not_enforced if self.backend else ())]

    def recipe_of(self, slot: int) -> Recipe:
        return (self.slot_recipes or {}).get(slot, self.env)

    @cached_property
    def codecs(self) -> dict[str, Codec]:
        """A codec for each track. Observations are the simulator's, and actions the participant's."""
        action_space = space_from_json(self.bounds.action_space if self.bounds else self.action_space)
        return {
            OBSERVATIONS: Codec(space_from_json(self.observation_space), "observation"),
            ACTIONS: Codec(action_space, "action", actions=True),
            **({INFOS: Codec(spaces.Text(1), "info")} if self.info_keys else {}),
        }

    @cached_property
    def layout(self) -> bytes:
        """A digest of the names, dtypes and shapes in a row: how the hashed bytes are to be read."""
        fields = [self.codecs[track].row.descr for track in (OBSERVATIONS, ACTIONS)]
        return hashlib.sha256(canonical_json(fields).encode()).digest()

    @cached_property
    def rules(self) -> Rules:
        """The scenario, compiled. This loads `raes`."""
        return parse_scenario(self.scenario, "the run's scenario").bind(
            self.codecs[OBSERVATIONS].space, space_from_json(self.action_space), self.step_seconds
        )

    @cached_property
    def records(self) -> "Records":
        from raes_gym.contracts.records import Records

        return Records(self.rules)
