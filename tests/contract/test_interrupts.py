"""Ctrl-C at any moment leaves each step wholly recorded or wholly absent, and the env fit to go on."""

import contextlib
import itertools
import linecache
import random
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

import raes_gym
from raes_gym.core.errors import EpisodeNotRunning, IncompleteRun
from tests.contract.counters import Script, count_in, stage
from tests.contract.interfaces import RUN, BatchedPolicy, ScriptedPolicy, having
from tests.contract.rows import GO

pytestmark = [
    pytest.mark.timeout(300, method="thread"),  # the usual method needs the timer that these tests set
    pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning"),
]

LENGTH = 6
BOUNDS = {"max_steps": 100, "max_effort": 100}
PACKAGE = str(Path(raes_gym.__file__).parent)
NAMED = {interface.name: interface for interface in having("")}


@contextlib.contextmanager
def no_stray_interrupt():
    """One that was kept and raised again would end the whole test session."""
    try:
        yield
    except KeyboardInterrupt as error:
        raise AssertionError("An interrupt came out of a later call.") from error


def interrupted_after(seconds, work):
    """Whether the interrupt came through. Python drops one that lands in a finalizer, so `work` must end."""
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        try:
            signal.setitimer(signal.ITIMER_REAL, seconds)
            work()
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except KeyboardInterrupt:
        return True
    finally:
        signal.signal(signal.SIGALRM, previous)
    return False


def interrupted_at_line(number, work):
    """Whether `work` ran that many lines of raes_gym, and so was interrupted before the next."""
    lines = itertools.count()

    def trace(frame, event, _):
        if not frame.f_code.co_filename.startswith(PACKAGE):
            return None
        # Python handles no signal on entering a `try`, or between a `with` block and its exit.
        text = linecache.getline(frame.f_code.co_filename, frame.f_lineno).lstrip()
        if event == "line" and not text.startswith(("try:", "with ")) and next(lines) == number:
            raise KeyboardInterrupt
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        with contextlib.suppress(KeyboardInterrupt):
            work()
    finally:
        sys.settrace(previous)
    return next(lines) > number


class Caller:
    """A training loop, which goes on after an interrupt."""

    def __init__(self, interface, setting):
        self.interface, self.setting = interface, setting
        self.env = interface.open(setting)
        self.seeds = itertools.count(0, 2)

    def reset(self):
        seed = next(self.seeds)
        self.interface.reset(self.env, seed if seed % 8 == 0 else None)

    def step(self):
        return self.interface.step(self.env, GO)

    def train(self, episodes=50):
        for episode in range(episodes):
            if episode % 2 == 0 or "no_autoreset" in self.interface.traits:
                self.reset()
            while not self.step()[2]:
                pass
            if "single" in self.interface.traits and episode % 2:
                assert self.env.last_episode.steps == LENGTH

    def go_on(self):
        """If the episode still runs, a step that was lost shows as a gap before this one."""
        with contextlib.suppress(EpisodeNotRunning):
            self.env.step(GO if "single" in self.interface.traits else np.stack([GO, GO]))

    def start_anew(self):
        self.env.close()
        self.env = self.interface.open(self.setting)

    def finish(self):
        self.reset()
        assert [self.step()[0] for _ in range(LENGTH)] == [1, 2, 3, 4, 5, 6]
        self.env.close()


def assert_whole(location):
    run = raes_gym.open_run(location)
    assert not run.unsealed
    for episode in run.episodes:
        assert episode.ending in (("terminated",) if episode.steps == LENGTH else ("interrupted", "reset"))
        assert count_in(episode.observations).tolist() == list(range(episode.steps + 1))
        assert len(set(episode.observations[:, 1])) == 1
        assert episode.rewards.tolist() == [10, 20, 30, 40, 50, 60][: episode.steps]
        assert episode.budget_used in ({}, {"steps": episode.steps, "effort": 0.25 * episode.steps})
    verification = run.verify(replay=True)
    assert verification.ok, verification


# interface, bounds, interrupts (1,000 in all), and the longest wait for one in seconds
AT_RANDOM = [
    ("wrapper", None, 250, 0.002),
    ("wrapper", BOUNDS, 150, 0.002),
    ("governed", None, 20, 0.1),
    ("vector_wrapper.next_step", None, 60, 0.003),
    ("vector_wrapper.same_step", None, 60, 0.003),
    ("vector_wrapper.no_autoreset", None, 40, 0.003),
    ("make_vec.python.next_step", None, 70, 0.003),
    ("make_vec.python.same_step", BOUNDS, 70, 0.004),
    ("make_vec.python.no_autoreset", None, 40, 0.003),
    ("make_vec.batch.next_step", BOUNDS, 70, 0.004),
    ("make_vec.batch.same_step", None, 50, 0.004),
    ("make_vec.batch.no_autoreset", None, 40, 0.004),
    ("sb3.python", None, 40, 0.003),
    ("sb3.batch", BOUNDS, 40, 0.004),
]


@pytest.mark.parametrize(("name", "bounds", "count", "longest"), AT_RANDOM)
@no_stray_interrupt()
def test_interrupts_at_random_moments(name, bounds, count, longest, scenario_for):
    stage.set(Script(terminates=LENGTH))
    caller, moments = Caller(NAMED[name], NAMED[name].setting(scenario_for, bounds=bounds)), random.Random(0)
    caller.train(episodes=2)  # so that no interrupt lands in an import
    landed = 0
    for attempt in range(2 * count):
        if is_first := attempt % 10 == 0:
            caller.start_anew()
        landed += interrupted_after(moments.uniform(longest / 100, longest), caller.train)
        caller.go_on()
        if is_first:  # a first reset may outlast every wait, and would then draw all the interrupts
            caller.reset()
        if landed == count:
            break
    assert landed == count
    caller.finish()
    assert_whole(RUN)


@pytest.mark.parametrize(("env", "batched"), [("Counter", False), ("Counter", True), ("CountingRobot", True)])
@no_stray_interrupt()
def test_an_evaluation_that_is_interrupted_again_and_again_ends_as_one_that_is_not(env, batched):
    stage.set(Script(terminates=LENGTH))
    policy, moments = ScriptedPolicy([GO] * LENGTH), random.Random(0)
    options = {"shard_size": 4, "workers": 1, "policy_id": "scripted", "resume": True, "retry_unknown": True}

    def evaluate(out=RUN):
        given = BatchedPolicy(policy) if batched else policy
        return raes_gym.evaluate(f"contract/{env}-v0", given, 32, out=out, **options)

    undisturbed = evaluate("undisturbed")
    for _ in range(10):
        with contextlib.suppress(IncompleteRun):
            interrupted_after(moments.uniform(0.002, 0.03), evaluate)
    assert [each.digest for each in evaluate().episodes] == [each.digest for each in undisturbed.episodes]
    assert_whole(RUN)


# The steps that come before the call that is interrupted.
CALLS = {"reset": 2, "step": 2, "last step": LENGTH - 1, "step that is interrupted twice": 2}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    ("name", "bounds"),
    [
        ("wrapper", None),
        ("wrapper", BOUNDS),
        ("make_vec.python.same_step", BOUNDS),
        ("vector_wrapper.same_step", None),
    ],
)
@no_stray_interrupt()
def test_an_interrupt_at_every_line(name, bounds, call, scenario_for):
    stage.set(Script(terminates=LENGTH))
    caller = Caller(NAMED[name], NAMED[name].setting(scenario_for, bounds=bounds))
    for line in itertools.count():
        caller.reset()
        for _ in range(CALLS[call]):
            caller.step()
        stage.script.raises = (3, KeyboardInterrupt) if "twice" in call else None
        landed = interrupted_at_line(line, caller.reset if call == "reset" else caller.step)
        stage.script.raises = None
        if not landed:
            break
        caller.go_on()
    assert line > 5
    caller.finish()
    assert_whole(RUN)


@pytest.mark.parametrize("call", ["first reset", "last_episode"])
@no_stray_interrupt()
def test_an_interrupt_at_lines_throughout_the_calls_that_write(call, scenario_for):
    stage.set(Script(terminates=LENGTH))
    caller = Caller(NAMED["wrapper"], NAMED["wrapper"].setting(scenario_for))
    caller.train(episodes=2)
    for line in itertools.count(0, 7):
        if call == "first reset":
            caller.start_anew()
        else:
            caller.train(episodes=1)
        work = caller.reset if call == "first reset" else lambda: caller.env.last_episode
        if not interrupted_at_line(line, work):
            break
        caller.go_on()
        caller.reset()
    assert line > 7
    caller.finish()
    assert_whole(RUN)
