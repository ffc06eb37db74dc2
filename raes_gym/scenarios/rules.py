"""A scenario fitted to one env: the one set of rules behind every interface."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from raes_gym.core.batches import Space
from raes_gym.core.errors import ActionRefused
from raes_gym.core.facts import Turn
from raes_gym.core.space_json import MALFORMED
from raes_gym.scenarios.actions import bind_actions
from raes_gym.scenarios.budgets import bind_budgets
from raes_gym.scenarios.ledger import Ledger
from raes_gym.scenarios.space_outline import outline_of
from raes_gym.scenarios.view import View


class Rules:
    """Made by `Scenario.bind`, and never changed. Its two spaces are the participant's."""

    def __init__(
        self, scenario: Any, raw_observations: Space, raw_actions: Space, step_seconds: float | None
    ) -> None:
        extensions = scenario.extensions
        contracts = [scenario.model.action_contracts[address] for address in scenario.contract_addresses]
        self._actions = bind_actions(contracts, extensions.actions, raw_actions)
        self._allowance = bind_budgets(
            extensions.budgets,
            self._actions.addresses,
            raw_actions,
            step_seconds or extensions.env.step_seconds,
        )
        self._view = View(
            extensions.channels, scenario.visible_refs, raw_observations, self._allowance.limits
        )

        self.scenario = scenario
        self.ledger = Ledger(self._view, self._actions, self._allowance, raw_actions)
        self.observation_space: Space = self._view.space
        self.action_space: Space = self._actions.space
        self.outlines = {
            "observation_space": outline_of(raw_observations),
            "action_space": outline_of(raw_actions),
        }
        self.hides_something = self._view.hides_something
        self.shows_reward = self._view.shows_reward
        self.info_keys = self._view.info_keys  # all that a channel names: the run keeps them
        self.visible_info_keys = self._view.visible_info_keys
        self.limits = self._allowance.limits
        self.fault_budgets = self._allowance.fault_budgets  # an action that would overspend these is a fault

    def to_simulator(self, action: Any) -> Any:
        """The env's action for a participant's, or a batch for a batch."""
        return self._actions.to_simulator(action)

    def selection(self, action: Any) -> tuple[str, dict[str, Any]]:
        """An action as RAES has it: its contract's address, and arguments that are ready for JSON."""
        return self._actions.selection(action)

    def action_of(self, address: str, arguments: Mapping[str, Any]) -> Any:
        """The action that a selection stands for.

        Arguments carry no dtype: a Box action gets its space's if that loses nothing, else float64.
        """
        if address not in self.scenario.contract_addresses:
            raise ActionRefused(f"{address!r:.200} is not one of the participant's action contracts.")
        try:
            return self._actions.action_of(address, arguments)
        except MALFORMED as error:
            raise ActionRefused(f"These are not the arguments of {address}: {error}") from None

    def turns(
        self, observations: Iterable[Any], actions: Iterable[Any], rewards: Iterable[float]
    ) -> Iterator[Turn]:
        """An episode's T + 1 rows as its participant had them, from the env's observations and rewards."""
        ledger, raw = self.ledger, iter(observations)
        use = ledger.unused
        exhausted = ledger.exhausted(use)
        yield Turn(None, ledger.observe(use, next(raw)), 0.0, exhausted)
        for action, observation, reward in zip(actions, raw, rewards, strict=True):
            if self._view.shown_budgets:  # or else the participant learns nothing of what it spends
                use = ledger.price(use, action)
                exhausted = ledger.exhausted(use)
            shown_reward = float(reward) if self.shows_reward else 0.0
            yield Turn(action, ledger.observe(use, observation), shown_reward, exhausted)
