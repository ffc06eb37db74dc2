"""An episode's row in the episode table: all of it but its observations, actions and rewards."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from raes_gym.core.argument_json import argument_to_json, canonical_json, generator_to_text
from raes_gym.core.endings import Ending, Outcome
from raes_gym.core.facts import EpisodeFacts
from raes_gym.core.quarantine import holds_credential

# An env's generator before an unseeded reset: a `bit_generator.state`, CONTINUED, or None if hidden.
GeneratorState: TypeAlias = Mapping[str, Any] | str | None
CONTINUED = "continued"  # as the slot's previous episode left it
LONG_SEED = "seed "  # followed by a seed that is too large for the table's column
UNSTORABLE = "unstorable"  # reset options that have no JSON form, or hold a credential
RESET_RAISED = "reset() raised "  # starts the detail of a trial that never began

ACTION_FORM = "action_form"  # a kind of note: the form of the actions up to its step
ORIGIN = "origin"  # a kind of note: how an episode began that was stored in part before it ended
TRANSCRIPT, USAGE = "transcript", "usage"  # kinds of note: what a participant said of its next action


class Note(NamedTuple):
    """A text that belongs to an episode after `step` steps, outside its digest."""

    episode: int
    step: int
    kind: str
    text: str


class Entry(NamedTuple):
    episode: int  # counts its recorder's resets, and marks its rows in the tracks
    slot: int
    lineage: str
    sequence_number: int
    trial: int | None  # in an evaluation
    options: str | None
    seed: int | None
    generator: str | None
    ending: str  # this and the next six are its `Outcome`
    terminated: bool
    truncated: bool
    success: bool | None
    budget: str | None
    unapplied_action: str | None
    detail: str | None
    budget_used: str | None  # JSON: the amount used of each budget
    ended_at: float  # wall time, in seconds since 1970
    steps: int
    total_reward: float
    observations_digest: bytes
    actions_digest: bytes
    digest: str
    # Format version 1 lacks the rest.
    action_form: str | None = None  # JSON: that of its last actions. Notes give any earlier one.
    changed: str | None = None  # the calls, such as "set_attr(gravity)", that may have changed its env
    any_success: bool | None = None  # whether any step reported success
    ended_in_call: int | None = None  # of a vector env's `reset` and `step`: orders its processes' episodes
    decision_seconds: float | None = None  # in an evaluation: the wall time of all its policy's decisions
    longest_decision_seconds: float | None = None
    last_observation_unknown: bool | None = None  # the env had reset already, so its last row is a blank

    @property
    def episode_id(self) -> str:
        return episode_id(self.lineage, self.sequence_number)

    @property
    def reset_failed(self) -> bool:
        """Whether this is a trial whose reset raised. Nothing was observed, and row zero is a blank."""
        is_fault = self.ending == Ending.SIMULATOR_FAULT
        return is_fault and self.steps == 0 and (self.detail or "").startswith(RESET_RAISED)

    @property
    def outcome(self) -> Outcome:
        flags = self.terminated, self.truncated, self.success
        return Outcome(Ending(self.ending), *flags, self.budget, self.unapplied_action, self.detail)

    @property
    def facts(self) -> EpisodeFacts:
        return EpisodeFacts(self.episode_id, self.steps, Ending(self.ending), self.budget, self.digest)


# What a note of the kind `ORIGIN` holds.
ORIGIN_COLUMNS = (*Entry._fields[1 : Entry._fields.index("ending")], "action_form")


def episode_id(lineage: str, sequence_number: int) -> str:
    return f"{lineage}-e{sequence_number}"


def options_to_text(options: Mapping[str, Any] | None) -> str | None:
    if options is None:
        return None
    try:
        return UNSTORABLE if holds_credential(options) else canonical_json(argument_to_json(options))
    except (TypeError, RecursionError):
        return UNSTORABLE


def origin_columns(seed: int | None, generator: GeneratorState) -> tuple[int | None, str | None]:
    """The `seed` and `generator` of an entry."""
    if seed is not None:
        return (seed, None) if 0 <= seed < 2**63 else (None, f"{LONG_SEED}{seed}")
    if generator is None or isinstance(generator, str):
        return None, generator
    return None, generator_to_text(generator)
