"""The policy claim: given the stored observations, this policy chooses the stored actions. No env is made."""

import itertools
import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from raes_gym.core.batches import ARRAY_SPACES, dig, leaves, stack
from raes_gym.core.codec import Rows
from raes_gym.core.endings import Ending, Outcome
from raes_gym.core.errors import InputError, NotReplayable
from raes_gym.core.progress import progress
from raes_gym.core.space_json import reading, value_from_json
from raes_gym.core.wording import counted
from raes_gym.episodes.episode import Episode
from raes_gym.episodes.task import ACTIONS, OBSERVATIONS, Task
from raes_gym.evaluation.each_row import for_slots
from raes_gym.evaluation.input_notes import ABOVE_VIEW, wrappers_of_text
from raes_gym.evaluation.play import play
from raes_gym.evaluation.policies.apart import warm_up_seconds
from raes_gym.evaluation.policies.loaded_policy import LoadedPolicy
from raes_gym.evaluation.policies.loading import load_policy, policy_for
from raes_gym.evaluation.policies.preparation import prepared
from raes_gym.runs.part import Part
from raes_gym.runs.reader import StoredRun
from raes_gym.runs.request import ParticipantRules, PlannedTrial
from raes_gym.verification.claim import Claim, Status, claim_of
from raes_gym.verification.stored_episodes import ChosenActions, feeding_machine

_EPISODES_AT_ONCE = 1024  # of a recording


class _Difference(NamedTuple):
    place: int  # of the episode in its group
    step: int
    what: str
    is_lost: bool = False  # the policy's process hung or crashed, which shows nothing about its choices


def policy_claim(run: StoredRun, policy: Any, tolerance: float | None = None) -> Claim:
    """`policy` is anything that `evaluate` takes, and `tolerance` is absolute."""
    if lacking := {part.header.keep for part in run.parts} - {"all"}:
        return Claim(Status.NOT_CHECKED, f"the run has keep={min(lacking)!r}, so it holds no observations")
    check = _Check(run, policy, tolerance or 0)
    with progress("Checking the policy", len(run.episodes)) as advance:
        try:
            claim = claim_of(check.problems(advance), check.reason)
        except NotReplayable:
            return Claim(Status.NOT_CHECKED, "it played beneath wrappers that are not Gymnasium's own")
    if claim.status is Status.PASSED and check.doubts:
        return Claim(Status.NOT_CHECKED, check.doubts[0])
    if claim.status is Status.PASSED and not check.done["step"]:
        return Claim(Status.NOT_CHECKED, "the run holds no action")
    return claim


class _Check:
    def __init__(self, run: StoredRun, policy: Any, tolerance: float) -> None:
        self._run, self._given, self._tolerance = run, policy, tolerance
        self._loaded: dict[int, Any] = {}
        self._policies: dict[str, LoadedPolicy] = {}
        rules = run.request.rules if run.request else None
        self._place = (rules.place if rules else "in_process") if run.request else "recorded"
        # It runs apart again, as it may be what it was kept apart for. Its speed is not judged.
        self._rules = None
        if rules and rules.place == "apart":
            longest = min(filter(None, (rules.deadline, rules.episode_deadline)), default=0)
            self._rules = ParticipantRules(deadline=warm_up_seconds(longest), place="apart")
        self.done, self.doubts, self._largest = Counter[str](), list[str](), 0.0

    def problems(self, advance: Callable[[int], None]) -> Iterator[str]:
        for part in self._run.parts:
            entries = part.entries()
            while group := list(itertools.islice(entries, None if part.shard else _EPISODES_AT_ONCE)):
                yield from self._problems_in(part, [part.episode(entry) for entry in group])
                advance(len(group))

    def reason(self) -> str:
        how = f"not bit for bit, but within {self._largest:.2g}" if self._largest else "bit for bit"
        actions, episodes = counted(self.done["step"], "action"), counted(self.done["episode"], "episode")
        text = f"it chooses the {actions} of {episodes}, {how}"
        if faults := self.done["fault"]:
            text += f"; what ended {counted(faults, 'episode')} as the participant's fault is not checked"
        return text

    def _problems_in(self, part: Part, episodes: list[Episode]) -> Iterator[str]:
        policy, request = self._policy_of(episodes), self._run.request
        trials = [each.entry.trial for each in episodes]
        seeds = [0 if request is None or each is None else request.trial(each).policy_seed for each in trials]
        slots = min(policy.width, len(episodes))
        if request and request.width == policy.width:
            slots = min(slots, 1 + max(each.entry.slot for each in episodes))
        found = list(self._differences(policy, episodes, seeds, slots))
        self.done.update(episode=len(episodes), step=sum(each.steps for each in episodes))
        faults = (Ending.PARTICIPANT_FAULT, Ending.INVALID_ACTION)
        self.done.update(fault=sum(each.ending in faults for each in episodes))
        reseeded = None
        if found and request is None:
            reseeded = list(self._differences(policy, episodes, [1] * len(episodes), slots))
        for each in found:
            text = f"episode {episodes[each.place].episode_id} differs at step {each.step}: {each.what}."
            if doubt := self._doubt(policy, episodes, each, slots, reseeded):
                self.doubts.append(f"{text} {doubt}")
            else:
                yield text

    def _doubt(
        self,
        policy: LoadedPolicy,
        episodes: Sequence[Episode],
        found: _Difference,
        slots: int,
        reseeded: list[_Difference] | None,
    ) -> str | None:
        """Why a difference does not show that another policy played."""
        if found.is_lost:
            return "Its process did not answer."
        if reseeded is not None and found not in reseeded:
            return "The policy draws random numbers, and a recording holds no seed for them."
        space = episodes[0].task.codecs[ACTIONS].space
        has_choices = any(leaf.dtype is None or leaf.dtype.kind != "f" for _, leaf in leaves(space))
        if self._place in ("served", "recorded") and policy.takes_masks and has_choices:
            return "The policy takes masks, and only an evaluation notes those of the env."
        if self._place == "apart" and (policy.batched or not policy.reset):
            before = episodes if policy.batched else episodes[: found.place]
            is_first_call = found.place < slots and found.step == 1
            if not is_first_call and any(each.ending is Ending.PARTICIPANT_FAULT for each in before):
                return "A fault in its shard may have changed the policy's state."
        return None

    def _policy_of(self, episodes: Sequence[Episode]) -> LoadedPolicy:
        task = episodes[0].task
        if (key := task.checksum) not in self._policies:
            given = self._given.get(task.name) if isinstance(self._given, Mapping) else self._given
            if given is None:
                raise InputError(f"There is no policy for {task.name}. Give one for each task of the run.")
            if id(given) not in self._loaded:
                self._loaded[id(given)] = load_policy(given)
            noted = next((note.text for each in episodes for note in each.notes(ABOVE_VIEW)), None)
            with reading("The note of the wrappers above the view"):
                above = wrappers_of_text(noted, task) if noted else None
            if above:
                above.wrapped()
            policy = policy_for(self._loaded[id(given)], task, None, above)
            if slots := self._vector_slots(task):
                policy = for_slots(policy, slots, task.codecs[OBSERVATIONS].space, task.codecs[ACTIONS].space)
            self._policies[key] = policy
        return self._policies[key]

    def _vector_slots(self, task: Task) -> int | None:
        """An evaluation plays a vector env in rounds, of a trial for each slot."""
        return task.env.vector_slots if self._run.request else None

    def _differences(
        self, policy: LoadedPolicy, episodes: Sequence[Episode], seeds: Sequence[int], slots: int
    ) -> Iterator[_Difference]:
        task = episodes[0].task
        log = ChosenActions(task)
        machine = feeding_machine(
            episodes, log, slots if policy.batched else None, self._place == "in_process"
        )
        trials = [PlannedTrial(k, k, seed) for k, seed in enumerate(seeds)]
        at_once = self._vector_slots(task) or len(trials)
        with prepared(policy, task, self._rules, machine.has_masks) as participant:
            for first in range(0, len(trials), at_once):
                play(machine, participant, trials[first : first + at_once])
        for place, chosen, outcome in log.by_episode():
            if found := self._difference(place, episodes[place], chosen, outcome):
                yield found

    def _difference(self, place: int, episode: Episode, chosen: Rows, outcome: Outcome) -> _Difference | None:
        codec, count = episode.task.codecs[ACTIONS], min(len(chosen.packed), episode.steps)
        if count and (found := self._first_gap(codec.space, codec.columns(chosen), episode.actions, count)):
            return _Difference(place, found[0] + 1, found[1])
        due = episode.entry.unapplied_action
        if count == episode.steps and due is None:
            return None
        if count == episode.steps and outcome.unapplied_action is not None:
            ours = value_from_json(codec.space, json.loads(outcome.unapplied_action))
            chosen_one, stored_one = (stack(codec.space, [x]) for x in (ours, episode.unapplied_action))
            found = self._first_gap(codec.space, chosen_one, stored_one, 1)
            return found and _Difference(place, count + 1, found[1])
        detail = (outcome.detail or f"it ends as {outcome.ending}").rstrip(".")
        is_lost = self._rules is not None and detail.startswith(("The policy missed", "The policy's "))
        return _Difference(place, count + 1, f"the policy gives no such action ({detail})", is_lost)

    def _first_gap(self, space: Any, chosen: Any, stored: Any, count: int) -> tuple[int, str] | None:
        """The first of `count` rows that differs, and how."""
        gaps = []
        for path, leaf in leaves(space):
            ours, theirs = dig(chosen, path)[:count], dig(stored, path)[:count]
            sizes = None
            if not isinstance(leaf, ARRAY_SPACES):
                differs = np.array([repr(a) != repr(b) for a, b in zip(ours, theirs, strict=True)])
            elif leaf.dtype.kind == "f":
                sizes = np.abs(ours.astype(float) - theirs).reshape(count, -1).max(1, initial=0)
                differs = sizes > self._tolerance
                self._largest = max(self._largest, sizes.max())
            else:
                differs = (ours != theirs).reshape(count, -1).any(1)
            if differs.any():
                row, name = int(differs.argmax()), "".join(f"[{key!r}]" for key in path)
                size = "" if sizes is None else f", which is {sizes[row]:.2g} away"
                what = f"the policy chooses {_brief(ours[row])}, and {_brief(theirs[row])} was recorded{size}"
                gaps.append((row, f"for action{name}, {what}" if path else what))
        return min(gaps, default=None)


def _brief(value: Any) -> str:
    if isinstance(value, np.ndarray | np.generic):
        return np.array2string(np.asarray(value), precision=4, threshold=8, max_line_width=10**6)
    return f"{value!r:.80}"
