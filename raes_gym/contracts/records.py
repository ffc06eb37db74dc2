"""Every RAES record of an episode, as a pure function of its facts and its scenario."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence

from raes_contracts.contracts import ParticipantContextViewModel, ParticipantDecisionSurfaceV2Model
from raes_contracts.participant_episode_closure import ParticipantEpisodeClosureRecord
from raes_contracts.runtime_state import RuntimeSnapshot

from raes_gym.contracts import surfaces
from raes_gym.contracts.behavior import Tokens, step_events, turn_digest
from raes_gym.contracts.lifecycle import Payload, closure_of, lifecycle_of
from raes_gym.contracts.participant import participant_of
from raes_gym.core.codec import Codec
from raes_gym.core.facts import EpisodeFacts, Lineage, Turn
from raes_gym.scenarios.rules import Rules


class Records:
    """Builds records for the last episode of a lineage. `turns` are that episode's, from its reset on."""

    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self.participant = participant_of(rules.scenario.model, rules.scenario.agent)
        self._observations = Codec(rules.observation_space, "observation")
        self._actions = Codec(rules.action_space, "action", actions=True)

    def closure(self, lineage: Lineage) -> ParticipantEpisodeClosureRecord | None:
        return closure_of(self.participant, len(lineage) - 1, lineage[-1])

    def snapshot(self, lineage: Lineage, turns: Sequence[Turn] | None) -> RuntimeSnapshot:
        """The lineage's lifecycle and closures, and with `turns` the episode's behavior history."""
        address = self.participant.address
        state, history, closures = lifecycle_of(self.participant, lineage)
        behavior = list(self.behavior(lineage, turns or ()))
        return RuntimeSnapshot(
            participant_episode_results={address: state},
            participant_episode_history={address: history},
            participant_episode_closure_records={address: closures} if closures else {},
            participant_behavior_history={address: behavior} if behavior else {},
        )

    def decision_surface(self, lineage: Lineage, turns: Sequence[Turn]) -> ParticipantDecisionSurfaceV2Model:
        """D(p,e,k) for k = len(turns) - 1, whether or not the episode has ended since."""
        return surfaces.decision_surface(self.decision_then(lineage, turns))

    def context_view(self, lineage: Lineage, turns: Sequence[Turn]) -> ParticipantContextViewModel:
        return surfaces.context_view(self.decision_then(lineage, turns))

    def decision(self, snapshot: RuntimeSnapshot, last_turn: Turn) -> surfaces.Decision:
        return surfaces.Decision(self.participant, snapshot, self.digest(last_turn), last_turn.exhausted)

    def digest(self, turn: Turn) -> str:
        """A step's `post_state_digest`, and the `information_state_ref` of the surface that follows it."""
        return turn_digest(self._observations, self._actions, turn)

    def decision_then(self, lineage: Lineage, turns: Sequence[Turn]) -> surfaces.Decision:
        """The decision that followed the last of `turns`, while the episode still ran."""
        running = EpisodeFacts(lineage[-1].episode_id, len(turns) - 1)
        return self.decision(self.snapshot([*lineage[:-1], running], turns), turns[-1])

    def behavior(
        self, lineage: Lineage, turns: Iterable[Turn], tokens: Mapping[int, Tokens] | None = None
    ) -> Iterator[Payload]:
        """The episode's behavior history, event by event. `tokens` are by action, the first being 0."""
        episode_id, number = lineage[-1].episode_id, len(lineage) - 1
        for step, turn in enumerate(itertools.islice(turns, 1, None), start=1):
            contract, _ = self.rules.selection(turn.action)
            spent = (tokens or {}).get(step - 1)
            yield from step_events(
                self.participant, episode_id, number, step, contract, self.digest(turn), spent
            )
