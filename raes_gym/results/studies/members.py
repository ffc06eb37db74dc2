"""The runs of a study, read and sorted by group and task. What would mislead is refused here."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from raes_gym.core.errors import InputError
from raes_gym.core.wording import counted, listed, one_line
from raes_gym.results.difference import pins_its_policy, rule_differences, task_differences
from raes_gym.results.scores import TaskScores, task_scores
from raes_gym.results.studies.reading import read_runs
from raes_gym.results.table import TaskTable
from raes_gym.runs.reader import StoredRun

_WEIGHTS = re.compile("[0-9a-f]{32}")  # in the identity of a policy that is known by its content


@dataclass(frozen=True, eq=False)
class Member:
    """One task of one run."""

    group: str
    run: StoredRun
    digest: str
    notes: tuple[str, ...]  # on how the run was finished
    table: TaskTable
    scores: TaskScores

    def __str__(self) -> str:
        return one_line(f"{self.run.store} of {self.group}")


# By group, then by task: a member for each training seed. All groups have the same tasks, in one order.
Grid: TypeAlias = dict[str, dict[str, list[Member]]]


def read_groups(groups: Mapping[str, Sequence[StoredRun]]) -> tuple[Grid, Grid]:
    """The evaluations and the recordings. A group may lack recordings, as a fixed baseline does."""
    members: list[Member] = []
    seen: dict[tuple[str, str], Member] = {}
    given = [(group, run) for group, runs in groups.items() for run in runs]
    for (group, run), read in zip(given, read_runs([run for _, run in given]), strict=True):
        fault_return = run.request.fault_return if run.request else None
        for table in read.tables:
            members.append(
                Member(group, run, read.digest, read.notes, table, task_scores(table, fault_return))
            )
        if (first := seen.setdefault((read.digest, read.origin), members[-1])) is not members[-1]:
            raise InputError(f"A run is given twice, as {first} and as {members[-1]}. Give each run once.")
    evaluated = [each for each in members if each.run.request]
    recorded = [each for each in members if not each.run.request]
    evaluations = _grid(evaluated, list(groups) if evaluated else [], "evaluation")
    _refuse_other_rules(evaluated)
    for tasks in evaluations.values():
        for seeds in tasks.values():
            _refuse_one_policy_twice(seeds)
    recorders = list(dict.fromkeys(each.group for each in recorded))
    return _with_silent_failures(evaluations), _grid(recorded, recorders, "recording")


def members_of(grid: Grid) -> Iterator[Member]:
    return (each for tasks in grid.values() for seeds in tasks.values() for each in seeds)


def _refuse_one_policy_twice(seeds: Sequence[Member]) -> None:
    seen: dict[object, Member] = {}
    for each in seeds:
        assert each.run.request
        policy = each.run.request.policy
        if pins_its_policy(each.run.request):
            first = seen.setdefault(policy if _WEIGHTS.search(policy) else (policy, each.digest), each)
            if first is not each:
                raise InputError(
                    f"One policy is given twice: {first} and {each} both evaluate {one_line(policy)} on "
                    f"{one_line(each.table.label)}. A group takes one evaluation for each training run."
                )


def _grid(members: Sequence[Member], groups: Sequence[str], kind: str) -> Grid:
    firsts: dict[str, Member] = {}
    for each in members:
        first = firsts.setdefault(each.table.label, each)
        if found := task_differences(first.table, each.table):
            raise InputError(
                f"{first} and {each} differ on {one_line(each.table.label)}: {'; '.join(found)}. "
                "A study needs the same env and bounds in every run of a task."
            )
    grid: Grid = {group: {task: [] for task in firsts} for group in groups}
    for each in members:
        grid[each.group][each.table.label].append(each)
    for group, tasks in grid.items():
        counts = Counter({task: len(seeds) for task, seeds in tasks.items()})
        by_count = counts.most_common()
        (fullest, most), (emptiest, least) = by_count[0], by_count[-1]
        if not least:
            missing = listed(task for task, count in counts.items() if not count)
            raise InputError(
                f"{one_line(group)} has no {kind} of {missing}, which {firsts[emptiest]} has. "
                "Add the missing runs, or leave the task out of every group."
            )
        if least < most:
            raise InputError(
                f"{one_line(group)} has {counted(most, kind)} of {one_line(fullest)}, and {least} of "
                f"{one_line(emptiest)}. Add the missing runs: every task needs each training seed."
            )
    return grid


def _refuse_other_rules(members: Sequence[Member]) -> None:
    requests = [(each, each.run.request) for each in members if each.run.request]
    # One that states its rules, if there is any, as a run of format version 1 would let all places pass.
    first, rules = max(requests, key=lambda each: each[1].rules is not None, default=(None, None))
    for each, request in {each.run: (each, request) for each, request in requests}.values():
        if rules and (found := rule_differences(rules, request)):
            raise InputError(
                f"{first} and {each} were played under different rules: {'; '.join(found)}. "
                "Evaluate all runs under the same rules."
            )
    faulted = {each.table.label for each in members if each.table.column("fault").any()}
    stated: dict[str, tuple[Member, float]] = {}
    for each, request in requests:
        if each.table.label in faulted and request.fault_return is not None:
            other, worth = stated.setdefault(each.table.label, (each, request.fault_return))
            if worth != request.fault_return:
                raise InputError(
                    f"{one_line(each.table.label)} has faults, and {other} and {each} differ in what one "
                    f"earns: fault_return is {worth} against {request.fault_return}. State the same for all."
                )


def _with_silent_failures(grid: Grid) -> Grid:
    """A run that reports no success, on a task where others do, has none: as when every episode faults."""
    reported = {each.table.label for each in members_of(grid) if each.scores.successes is not None}

    def filled(member: Member) -> Member:
        scores = member.scores
        if member.table.label in reported and scores.successes is None and scores.independent:
            return replace(member, scores=replace(scores, successes=np.zeros(len(member.table.rows))))
        return member

    return {
        group: {task: list(map(filled, seeds)) for task, seeds in tasks.items()}
        for group, tasks in grid.items()
    }
