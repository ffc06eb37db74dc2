"""What a study finds, as plain values."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from raes_gym.core.errors import InputError
from raes_gym.core.wording import counted, listed, one_line
from raes_gym.results.curve import curve_of
from raes_gym.results.difference import unknown_arguments
from raes_gym.results.intervals import CONFIDENCE, Estimate, Floats
from raes_gym.results.phrases import short_names
from raes_gym.results.scores import Ranges, Scale, scale_of
from raes_gym.results.studies import statistics
from raes_gym.results.studies.leaderboard import Standing, standings_of, why_no_leaderboard
from raes_gym.results.studies.members import Grid, Member, members_of, read_groups
from raes_gym.results.studies.statistics import AGGREGATES, Band
from raes_gym.runs.reader import StoredRun
from raes_gym.runs.store import Location

Normalisation: TypeAlias = Ranges | Literal["raw"] | None
FEW_SEEDS = 10
_POINTS = 100  # of a profile or a learning curve


@dataclass(frozen=True)
class Source:
    """A run behind a study."""

    group: str
    kind: Literal["evaluation", "recording"]
    tasks: tuple[str, ...]
    name: str | None  # the end of its path; None on a leaderboard, as a path may name a seed
    digest: str


@dataclass(frozen=True, repr=False, eq=False)
class Findings:
    """Mappings are by group. All intervals are over training runs, but those of the `leaderboard`."""

    groups: tuple[str, ...]
    tasks: tuple[str, ...]  # those that were evaluated
    normalisation: str | None  # what the scores are; None without evaluations
    ranges: dict[str, tuple[float, float]]  # by task, the returns that count as 0 and 1, if any do
    resamples: int
    scores: dict[str, Floats]  # a row for each training run and a column for each task, as rliable takes them
    iqm: dict[str, Estimate]
    mean: dict[str, Estimate]
    median: dict[str, Estimate]
    optimality_gap: dict[str, Estimate]  # empty for raw returns, which have no optimum
    by_task: dict[str, dict[str, Estimate]]  # the mean return, not normalised; or the success rate
    profiles: dict[str, Band]
    curves: dict[str, dict[str, Band]]  # then by task: the mean training return against env steps
    recorded_seeds: dict[str, int]
    leaderboard: tuple[Standing, ...]  # empty unless each group is one entrant under the same request
    runs: tuple[Source, ...]
    notes: tuple[str, ...]

    @classmethod
    def of(
        cls,
        groups: Mapping[str, Sequence[StoredRun]],
        normalise: Normalisation,
        resamples: int,
        *,
        replay: bool,
        signer: Location | None,
    ) -> Self:
        evaluations, recordings = read_groups(groups)
        scale = _scale(evaluations, normalise) if evaluations else None
        notes: list[str] = []
        ranking: tuple[Standing, ...] = ()
        scored = evaluations
        single = all(len(seeds) == 1 for tasks in evaluations.values() for seeds in tasks.values())
        if scale and single and len(evaluations) > 1 and not recordings:
            if reason := why_no_leaderboard(evaluations):
                notes.append(f"This is no leaderboard, as {reason}.")
            else:
                ranking = standings_of(evaluations, scale, replay=replay, signer=signer)
                scored = {each.entrant: evaluations[each.entrant] for each in ranking if each.rank}
        tasks = tuple(next(iter(evaluations.values()), ()))
        scores, by_task, found = {}, {}, {name: dict[str, Estimate]() for name in AGGREGATES}
        for group, members in scored.items():
            assert scale
            scores[group] = _matrix(members, scale)
            as_paid = Scale("", dict.fromkeys(tasks, (0, 1)) if scale.ranges else None)
            means = statistics.task_means(_matrix(members, as_paid), resamples)
            by_task[group] = dict(zip(tasks, means, strict=True))
            for name, estimate in statistics.aggregates(scores[group], resamples).items():
                found[name][group] = estimate
        if scale and scale.raw:
            found["optimality_gap"] = {}
        curves = {group: _curves(members, resamples, notes) for group, members in recordings.items()}
        return cls(
            groups=tuple(groups),
            tasks=tasks,
            normalisation=scale.name if scale else None,
            ranges=_ranges(scale),
            resamples=resamples,
            scores=scores,
            **found,
            by_task=by_task,
            profiles=_profiles(scores, resamples),
            curves=curves,
            recorded_seeds={group: len(next(iter(each.values()))) for group, each in recordings.items()},
            leaderboard=ranking,
            runs=_sources([*members_of(evaluations), *members_of(recordings)], named=not ranking),
            notes=tuple(dict.fromkeys([*notes, *_notes(evaluations, recordings, ranked=bool(ranking))])),
        )

    @property
    def seeds(self) -> dict[str, int]:
        """The number of training runs that were evaluated on each task."""
        return {group: len(each) for group, each in self.scores.items()}

    @property
    def ok(self) -> bool:
        """No entrant of a leaderboard failed to verify."""
        return all(each.verified for each in self.leaderboard)

    def probability_of_improvement(self, group: str, over: str) -> Estimate:
        """That a training run of `group` beats one of `over` on a random task, with a tie as half."""
        if unknown := [name for name in (group, over) if name not in self.scores]:
            raise InputError(f"No group {unknown[0]!r} has scores. These do: {listed(self.scores)}.")
        if self.groups.index(group) <= self.groups.index(over):
            return statistics.probability_of_improvement(
                self.scores[group], self.scores[over], self.resamples
            )
        return _opposite(self.probability_of_improvement(over, group))  # so that the two always agree

    @cached_property
    def improvements(self) -> dict[tuple[str, str], Estimate]:
        """For each pair of groups, the likelier winner first. Of one seed it says nothing of algorithms."""
        pairs = itertools.combinations((group for group, count in self.seeds.items() if count > 1), 2)
        found = {pair: self.probability_of_improvement(*pair) for pair in pairs}
        return dict(((a, b), x) if x.value >= 0.5 else ((b, a), _opposite(x)) for (a, b), x in found.items())

    def to_json(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "method": {
                "confidence": CONFIDENCE,
                "resampled": "training runs, each task apart; for the leaderboard, episodes",
                "resamples_of_aggregates": self.resamples,
                "other_resamples": statistics.band_resamples(self.resamples),
            },
            "seeds": self.seeds,
            **asdict(self),
            "scores": {group: each.tolist() for group, each in self.scores.items()},
            "probability_of_improvement": [
                {"group": group, "over": over, **asdict(estimate)}
                for (group, over), estimate in self.improvements.items()
            ],
        }


def _opposite(chance: Estimate) -> Estimate:
    low, high = (None if end is None else 1 - end for end in (chance.high, chance.low))
    return Estimate(1 - chance.value, low, high)


def _scale(evaluations: Grid, normalise: Normalisation) -> Scale:
    tasks = [seeds[0].table for seeds in next(iter(evaluations.values())).values()]
    raw = Scale("raw return", {each.label: (0, 1) for each in tasks}, raw=True)
    if isinstance(normalise, str):
        return raw
    reporting = {each.table.label for each in members_of(evaluations) if each.scores.successes is not None}
    scale = scale_of(tasks, normalise, all_report_success=len(reporting) == len(tasks))
    if len(tasks) == 1 and not normalise and scale.ranges:
        return raw  # nothing is averaged with it
    if scale.raw:
        raise InputError(
            f"The returns of {listed(each.label for each in tasks)} have no common scale, so the largest "
            "would decide. For each task, state the returns that count as 0 and 1, with "
            "--normalise TASK=LOW:HIGH or normalise={task: (low, high)}. Or ask for 'raw' returns."
        )
    return scale


def _ranges(scale: Scale | None) -> dict[str, tuple[float, float]]:
    ranges = scale.ranges if scale and scale.ranges and not scale.raw else {}
    return {task: (float(low), float(high)) for task, (low, high) in ranges.items()}


def _matrix(tasks: Mapping[str, Sequence[Member]], scale: Scale) -> Floats:
    def score(member: Member) -> float:
        if (mean := scale.mean(member.table.label, member.scores)) is None:
            reason = one_line(f"{member.table.label}: {member.scores.no_score}")
            raise InputError(f"{member} has no score on {reason}. Leaving it out would flatter its group.")
        return mean

    # Sorted, so that a study is the same in whichever order its runs were given.
    by_digest = (sorted(seeds, key=lambda each: each.digest) for seeds in tasks.values())
    return np.array([[score(each) for each in seeds] for seeds in by_digest]).T


def _profiles(scores: Mapping[str, Floats], resamples: int) -> dict[str, Band]:
    if not scores:
        return {}
    low, high = min(each.min() for each in scores.values()), max(each.max() for each in scores.values())
    margin = (high - low or abs(high) or 1) / 50
    thresholds = np.linspace(low - margin, high + margin, _POINTS, dtype=np.float64)
    return {
        name: statistics.performance_profile(each, thresholds, resamples) for name, each in scores.items()
    }


def _curves(tasks: Mapping[str, Sequence[Member]], resamples: int, notes: list[str]) -> dict[str, Band]:
    """Over the steps at which every seed has a value: a mean over fewer would jump."""
    bands = {}
    for task, seeds in tasks.items():
        curves = [curve_of(each.table) for each in sorted(seeds, key=lambda each: each.digest)]
        lines = [np.array([(point.steps, point.mean_return) for point in each]).T for each in curves if each]
        start, ends = max((x[0] for x, _ in lines), default=0), [x[-1] for x, _ in lines]
        if len(lines) < len(seeds) or start > min(ends):
            notes.append(f"{seeds[0].group} has no curve on {task}: a run ended too few episodes.")
            continue
        if min(ends) < 0.9 * max(ends):
            notes.append(
                f"The curve of {seeds[0].group} on {task} stops with its shortest run, at {min(ends):,.0f} "
                f"steps. The longest has {max(ends):,.0f}."
            )
        steps = np.unique(np.linspace(start, min(ends), _POINTS).round().astype(int))
        bands[task] = statistics.mean_band(steps, np.array([np.interp(steps, *x) for x in lines]), resamples)
    return bands


def _sources(members: Sequence[Member], *, named: bool) -> tuple[Source, ...]:
    by_run: dict[StoredRun, list[Member]] = {}
    for each in members:
        by_run.setdefault(each.run, []).append(each)
    return tuple(
        Source(
            group=own[0].group,
            kind="evaluation" if run.request else "recording",
            tasks=tuple(each.table.label for each in own),
            name=name if named else None,
            digest=own[0].digest,
        )
        for (run, own), name in zip(by_run.items(), short_names(str(x.store) for x in by_run), strict=True)
    )


def _notes(evaluations: Grid, recordings: Grid, *, ranked: bool) -> Iterator[str]:
    counts = {len(seeds) for grid in (evaluations, recordings) for x in grid.values() for seeds in x.values()}
    if any(1 < count < FEW_SEEDS for count in counts):
        yield f"With under {FEW_SEEDS} seeds, intervals over seeds are too narrow, most of all on few tasks."
    for group, tasks in evaluations.items():
        own = [each for seeds in tasks.values() for each in seeds]
        if not ranked and (faults := sum(int(each.table.column("fault").sum()) for each in own)):
            yield f"{group}: {counted(faults, 'episode')} ended in a fault, and were scored as such."
        for task, seeds in tasks.items():
            if len({each.digest for each in seeds}) < len(seeds):
                yield f"{group}: some runs of {task} have equal episodes. Check that each was trained apart."
            scores = seeds[0].scores
            if ranked and scores.distinct and scores.independent < len(seeds[0].table.rows):
                yield f"{group}: its episodes of {task} are copies of {scores.distinct:,}, and count once."
    for each in itertools.chain(members_of(evaluations), members_of(recordings)):
        env, kind = each.table.task.env, "evaluated" if each.run.request else "recorded"
        if names := ", ".join(layer.name for layer in env.wrappers if layer.alters_rewards):
            yield f"{each.table.label} was {kind} after {names}, so returns are not the env's own."
        if unknown_arguments(each.table.task):
            yield f"The runs do not hold all arguments of {each.table.label}, so some were not compared."
    runs = {each.run: each for grid in (evaluations, recordings) for each in members_of(grid)}
    for run, each in runs.items():
        yield from (f"A run of {each.group}: {note}" for note in each.notes)
        if run.unsealed and not ranked:
            yield f"A run of {each.group} is not sealed, so its digest may still change."
