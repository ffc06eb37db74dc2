"""One episode as RAES has it: from initialization through D(p,e,0) to closure. This loads `raes`."""

import itertools
import json
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from raes_gym.core.batches import dig
from raes_gym.core.errors import NotStored
from raes_gym.core.facts import Turn
from raes_gym.core.wording import counted, one_line
from raes_gym.episodes.entry import TRANSCRIPT
from raes_gym.episodes.episode import Episode
from raes_gym.episodes.task import OBSERVATIONS
from raes_gym.episodes.usage import TOKENS, token_usage
from raes_gym.results.phrases import aligned, brief, number, seconds
from raes_gym.scenarios.key_paths import CONTRACT_PREFIX, locate, span_of

if TYPE_CHECKING:
    from raes_gym.scenarios.extensions import Channel

_MOST_VALUES = 6


@dataclass(frozen=True)
class ChannelAtReset:
    """One channel of the scenario."""

    name: str
    source: str
    shown: bool
    at_reset: str  # the first of its values, if it is of the observation and the run kept them


@dataclass(frozen=True)
class EpisodeDescription:
    episode_id: str
    facts: list[tuple[str, str]]
    timeline: list[tuple[str, str]]  # RAES's name for each event, and what it says
    channels: list[ChannelAtReset]
    otherwise: str  # what holds for values in no channel
    transcript: list[tuple[str, str]]  # what the participant noted with each action

    def __str__(self) -> str:
        view = [
            ("sees" if each.shown else "withheld", each.name, each.source, each.at_reset)
            for each in self.channels
        ]
        said = ["", "Transcript, in the participant's own words", *aligned(self.transcript)]
        return "\n".join([
            one_line(f"Episode {self.episode_id}"), *aligned(self.facts),
            "", "RAES timeline", *aligned(self.timeline),
            "", "The participant's view, with values at reset", *aligned(view), f"  {self.otherwise}",
            *(said if self.transcript else ()),
        ])  # fmt: skip


def describe_episode(episode: Episode) -> EpisodeDescription:
    facts, timeline = list(_facts(episode)), list(_timeline(episode))
    if episode.entry.reset_failed:
        channels, otherwise = [], "Its reset failed, so nothing was observed."
    elif episode.task.bounds:
        channels, otherwise = list(_channels(episode)), "Whatever no channel shows was withheld."
    else:
        channels, otherwise = list(_channels(episode)), "No scenario bounded it: nothing was withheld."
    return EpisodeDescription(episode.episode_id, facts, timeline, channels, otherwise, _transcript(episode))


def records_of(episode: Episode) -> dict[str, Any]:
    """The episode's RAES records as JSON. One that it lacks, or that needs values not kept, is None."""
    closure = episode.closure
    surface = view = behavior = None
    try:
        if _has_a_decision(episode):
            surface = episode.decision_surface(0).model_dump(mode="json")
            view = episode.context_view(0).model_dump(mode="json")
        histories = episode.snapshot().participant_behavior_history.values() if episode.steps else []
        behavior = list(itertools.chain.from_iterable(histories))
    except NotStored:
        pass
    finite = np.isfinite(episode.total_reward)
    return {
        "task": episode.task.name,
        "episode_id": episode.episode_id,
        "seed": episode.seed,
        "steps": episode.steps,
        "total_reward": episode.total_reward if finite else str(episode.total_reward),
        **episode.outcome._asdict(),
        "budget_used": episode.budget_used,
        "digest": episode.digest,
        "any_success": episode.entry.any_success,
        "decision_seconds": episode.entry.decision_seconds,
        "longest_decision_seconds": episode.entry.longest_decision_seconds,
        "transcript": [{"step": note.step + 1, "note": note.text} for note in episode.notes(TRANSCRIPT)],
        "self_reported_usage": [{"step": step + 1, **usage} for step, usage in token_usage(episode).items()],
        "lifecycle": _lifecycle(episode),
        "decision_surface": surface,
        "context_view": view,
        "behavior_history": behavior,
        "closure": closure and closure.to_payload(),
    }


def _facts(episode: Episode) -> Iterator[tuple[str, str]]:
    outcome, limits = episode.outcome, episode.task.bounds.limits if episode.task.bounds else {}
    yield "task", episode.task.name
    if episode.seed is not None:
        yield "seed", str(episode.seed)
    yield "return", f"{number(episode.total_reward)} in {counted(episode.steps, 'step')}"
    yield "ending", f"{episode.ending}{f' ({outcome.budget})' if outcome.budget else ''}"
    if episode.entry.any_success and not outcome.success:
        yield "success", "at an earlier step, but not at the last"
    elif outcome.success is not None:
        yield "success", "yes" if outcome.success else "no"
    if outcome.detail:
        yield "detail", brief(outcome.detail)
    if outcome.unapplied_action:
        yield "unapplied action", brief(outcome.unapplied_action)
    for name, used in episode.budget_used.items():
        yield f"budget {name}", f"{used:.6g} of {limits[name]:g}"
    total, longest = episode.entry.decision_seconds, episode.entry.longest_decision_seconds
    if total is not None and longest is not None:
        yield "decisions", f"{seconds(total)} in all, longest {seconds(longest)}"
    if usage := token_usage(episode):
        yield "tokens", _tokens(list(usage.values()))
    if episode.entry.last_observation_unknown:
        yield "last observation", "unknown: the env reset in the same step, and gave no final_obs"
    yield "digest", episode.digest


def _tokens(usages: Sequence[Mapping[str, int]]) -> str:
    read, written = (sum(each[name] for each in usages) for name in TOKENS)
    return f"{read:,} in, {written:,} out, self-reported"


def _transcript(episode: Episode) -> list[tuple[str, str]]:
    said = [(note.step, note.text) for note in episode.notes(TRANSCRIPT)]
    said += [(step, f"(tokens: {_tokens([usage])})") for step, usage in token_usage(episode).items()]
    return [(f"step {step + 1:,}", text) for step, text in sorted(said, key=lambda each: each[0])]


def _lifecycle(episode: Episode) -> list[dict[str, Any]]:
    (history,) = episode.task.records.snapshot(episode.lineage, None).participant_episode_history.values()
    return [event for event in history if event["episode_id"] == episode.episode_id]


def _timeline(episode: Episode) -> Iterator[tuple[str, str]]:
    opening, running, *endings = _lifecycle(episode)
    before = opening["details"].get("previous_episode_id")
    after = f", after {before}" if before else ""
    yield opening["event_type"], f"sequence number {opening['sequence_number']}{after}"
    yield running["event_type"], running["participant_address"]
    try:
        yield from _decisions(episode)
    except NotStored:
        yield counted(episode.steps, "step"), "their records need values that the run's keep= left out"
    for event in endings:
        yield event["event_type"], f"terminal reason {event['terminal_reason']}"
    if closure := episode.closure:
        yield "closure", f"{closure.source_signal.value} mapped to {closure.mapped_terminal_reason.value}"
    else:
        yield "no closure", f"no step signalled the ending {episode.ending}"


def _has_a_decision(episode: Episode) -> bool:
    return not episode.entry.reset_failed and (episode.steps > 0 or not episode.outcome.by_step)


def _decisions(episode: Episode) -> Iterator[tuple[str, str]]:
    """D(p,e,0), the first step and the last."""
    if not _has_a_decision(episode):
        return
    view = episode.decision_surface(0).participant_view
    offered = ", ".join(
        each.action_contract_address.removeprefix(CONTRACT_PREFIX) for each in view.action_entries
    )
    yield "D(p,e,0)", f"offers {brief(offered)}; state {_short(view.information_state_ref)}"
    turns = itertools.islice(enumerate(episode.turns()), 1, None)
    first, last = list(itertools.islice(turns, 1)), deque(turns, maxlen=1)
    yield from (_step(episode, *each) for each in first)
    if episode.steps > 2:
        yield "...", f"{counted(episode.steps - 2, 'more step')}: attempt, transition, observation"
    yield from (_step(episode, *each) for each in last)


def _step(episode: Episode, step: int, turn: Turn) -> tuple[str, str]:
    contract, arguments = episode.task.rules.selection(turn.action)
    given = ", ".join(_values(value) for value in arguments.values())
    action = contract.removeprefix(CONTRACT_PREFIX) + (f"({brief(given)})" if given else "")
    return f"step {step:,}", f"{action}; state {_short(episode.task.records.digest(turn))}"


def _channels(episode: Episode) -> Iterator[ChannelAtReset]:
    scenario = episode.task.rules.scenario
    try:
        resets = [next(episode.values(OBSERVATIONS))]
    except NotStored:
        resets = []
    for channel in scenario.extensions.channels:
        source = channel.of + "".join(
            f"[{each}]" for each in (*channel.key, channel.slice) if each is not None
        )
        values = _channel_values(episode, channel, *resets) if resets and channel.of == "observation" else ""
        yield ChannelAtReset(channel.ref, source, channel.ref in scenario.visible_refs, values)


def _channel_values(episode: Episode, channel: "Channel", observation: Any) -> str:
    path, _ = locate(episode.task.codecs[OBSERVATIONS].space, channel.key, channel.ref)
    value = dig(observation, path)
    if channel.slice:
        value = value[span_of(channel.slice, len(value), channel.ref)]
    return _values(value)


def _values(value: Any) -> str:
    match value:
        case np.ndarray():
            return _values(value.ravel()[: _MOST_VALUES + 1].tolist())
        case dict():
            return brief("; ".join(f"{key}: {_values(item)}" for key, item in value.items()))
        case list() | tuple():
            more = " ..." if len(value) > _MOST_VALUES else ""
            return brief(" ".join(map(_values, value[:_MOST_VALUES])) + more)
        case float():
            return f"{value:.3g}"
        case str():
            return brief(json.dumps(value, ensure_ascii=False))
    return str(value)


def _short(digest: str) -> str:
    return digest.removeprefix("sha256:")[:12]
