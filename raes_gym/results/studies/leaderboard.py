"""Entrants that played the same trials, ranked. Nothing here holds a seed, a path or a fault's message."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from raes_gym.core.dealing import dealt
from raes_gym.core.progress import progress
from raes_gym.results.gain import Strata, gain_of
from raes_gym.results.intervals import Estimate, allowing_the_unseen, mean_and_iqm, wilson
from raes_gym.results.scores import Scale
from raes_gym.results.studies.members import Grid, Member, members_of
from raes_gym.runs.reader import StoredRun
from raes_gym.runs.store import Location, Store
from raes_gym.verification.claim import Status
from raes_gym.verification.claims import Verification, verify

_WORST_FIRST = [Status.FAILED, Status.NOT_CHECKED, Status.PASSED]
_RUNS_WHILE_RAES_LOADS = 4
_PAIRS_WHILE_A_WORKER_STARTS = 60


@dataclass(frozen=True)
class Standing:
    entrant: str
    rank: int | None  # one more than the number of entrants that are clearly better; None without a score
    score: Estimate | None  # the mean over tasks, with an interval over episodes
    tied_with: tuple[str, ...]  # those from which the paired interval cannot tell it apart
    unranked: str | None  # why
    episodes: int
    faults: int
    verified: bool
    claims: dict[str, str]  # the status of each; of several runs, the worst
    signers: tuple[str, ...]  # key ids: the one that its signature claim proved, or else those it names


def why_no_leaderboard(evaluations: Grid) -> str | None:
    """For groups of one training seed each: how their requests differ, if they do."""
    first, *others = evaluations.values()
    for tasks in others:
        for (ours,), (theirs,) in zip(first.values(), tasks.values(), strict=True):
            assert ours.run.request
            assert theirs.run.request
            if ours.run.request.seed != theirs.run.request.seed:
                return f"{ours.group} and {theirs.group} were evaluated with different seeds"
            if ours.table.planned != theirs.table.planned:
                return f"{ours.group} and {theirs.group} were given different numbers of episodes"
    return None


def standings_of(
    evaluations: Grid, scale: Scale, *, replay: bool, signer: Location | None
) -> tuple[Standing, ...]:
    """The best first, and the unranked last."""
    runs = list(dict.fromkeys(each.run for each in members_of(evaluations)))
    with progress("Verifying entrants", len(runs)) as advance:
        # A replay needs the envs that this process registered, and shares out its own work.
        start_cost = math.inf if replay else _RUNS_WHILE_RAES_LOADS
        check = functools.partial(_verified, replay=replay, signer=signer)
        found = dealt(check, [run.store for run in runs], advance, start_cost=start_cost)
    checks = dict(zip(runs, found, strict=True))
    entrants = {name: [each for (each,) in tasks.values()] for name, tasks in evaluations.items()}
    reasons = {name: _why_unranked(members, scale, checks) for name, members in entrants.items()}
    strata = {name: _strata(members, scale) for name, members in entrants.items() if not reasons[name]}
    beaten_by = _clearly_better(strata, rate=scale.ranges is None)
    standings = []
    for name, members in entrants.items():
        own = {each.run: checks[each.run] for each in members}
        rivals = (other for other in strata if name in strata and other != name)
        standing = Standing(
            entrant=name,
            rank=1 + len(beaten_by[name]) if name in strata else None,
            score=_score(strata[name], rate=scale.ranges is None) if name in strata else None,
            tied_with=tuple(x for x in rivals if x not in beaten_by[name] and name not in beaten_by[x]),
            unranked=reasons[name],
            episodes=sum(len(each.table.rows) for each in members),
            faults=sum(int(each.table.column("fault").sum()) for each in members),
            verified=all(own.values()),
            claims=_worst_claims(list(own.values())),
            signers=_signers(own, signer),
        )
        standings.append(standing)
    last = len(standings) + 1
    return tuple(sorted(standings, key=lambda x: (x.rank or last, -x.score.value if x.score else 0)))


def _verified(store: Store, *, replay: bool, signer: Location | None) -> Verification:
    return verify(StoredRun(store), replay=replay, signer=signer)


def _why_unranked(
    members: Sequence[Member], scale: Scale, checks: Mapping[StoredRun, Verification]
) -> str | None:
    for each in members:
        check = checks[each.run]
        unmet = [name for name, c in check.claims.items() if c.asked and c.status is not Status.PASSED]
        if unmet:
            return f"its {unmet[0]} claim did not pass"
        if scale.values(each.table.label, each.scores) is None:
            cause = (each.scores.no_score or "").partition(", and ")[0]  # the remedy is not for the public
            return f"{cause} on {each.table.label}" if len(members) > 1 else cause
        if check.unsealed:
            return "its run is not sealed"
    return None


def _strata(members: Sequence[Member], scale: Scale) -> Strata:
    scaled = ((scale.values(each.table.label, each.scores), each.scores.independent) for each in members)
    return [(values, independent) for values, independent in scaled if values is not None]


def _score(strata: Strata, *, rate: bool) -> Estimate:
    values, independent = zip(*strata, strict=True)
    if rate and len(strata) == 1:
        return wilson(int(values[0].sum()), len(values[0]), independent[0])
    mean, _ = mean_and_iqm(values, independent)
    return allowing_the_unseen(mean, sum(independent), 0) if rate else mean


def _clearly_better(strata: Mapping[str, Strata], *, rate: bool) -> dict[str, set[str]]:
    """For each entrant, those that gain over it with a paired interval that leaves out zero."""
    better: dict[str, set[str]] = {name: set() for name in strata}
    pairs = list(itertools.combinations(strata, 2))
    with progress("Ranking", len(pairs)) as advance:
        compare = functools.partial(_paired_gain, rate=rate)
        rivals = [(strata[a], strata[b]) for a, b in pairs]
        gains = dealt(compare, rivals, advance, start_cost=_PAIRS_WHILE_A_WORKER_STARTS)
    for (a, b), gain in zip(pairs, gains, strict=True):
        if gain.low is not None and gain.low > 0:
            better[a].add(b)
        if gain.high is not None and gain.high < 0:
            better[b].add(a)
    return better


def _paired_gain(rivals: tuple[Strata, Strata], *, rate: bool) -> Estimate:
    return gain_of(*rivals, paired=True, rate=rate).difference


def _signers(checks: Mapping[StoredRun, Verification], signer: Location | None) -> tuple[str, ...]:
    from raes_gym.verification.signature import key_id, signers  # loads cryptography

    if signer and all(each.claims["signature"].status is Status.PASSED for each in checks.values()):
        return (key_id(signer),)
    return tuple(
        sorted(set.intersection(*(set(signers(run) if x.digest else ()) for run, x in checks.items())))
    )


def _worst_claims(checks: Sequence[Verification]) -> dict[str, str]:
    return {
        name: min((each.claims[name].status for each in checks), key=_WORST_FIRST.index).value
        for name in checks[0].claims
    }
