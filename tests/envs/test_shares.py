"""A vector env on several processes. Each worker costs most of a second, so a test covers much."""

import functools
import json
import os
import signal
import subprocess
import sys
import threading
import types
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode
from hypothesis import given
from hypothesis import strategies as st

import raes_gym
from raes_gym import ActionRefused, Ending, RaesGymError, open_run
from raes_gym.core.workers import WorkerLost, import_path
from raes_gym.envs.shares import spread
from raes_gym.envs.shares.info_columns import LATEST, Tabulator, dict_format, vector_format
from raes_gym.envs.shares.share_slots import VectorPlan, VectorResult
from raes_gym.envs.shares.shared_arrays import SharedArrays, nameless_file
from raes_gym.envs.source import EnvSource
from raes_gym.scenarios.scenario import example_scenarios
from tests.toy import SPACES, Sampler, assert_same, play_vector


def evidence(path):
    run = open_run(path)
    return run.digest, [(each.episode_id, each.entry.slot, each.digest, each.ending) for each in run.episodes]


def on_one_and_on_more(env, workers, steps, slots=5, **options):
    """Returns what was played, which is the same on both."""
    played = []
    for count in (1, workers):
        envs = raes_gym.make_vec(env, slots, f"on{count}", workers=count, **options)
        assert envs.workers == count
        played.append(play_vector(envs, steps))
        envs.close()
    assert_same(*played)
    assert [list(step[-1]) for step in played[0]] == [list(step[-1]) for step in played[1]]
    assert evidence("on1") == evidence(f"on{workers}")
    return played[1]


@pytest.mark.parametrize("mode", AutoresetMode)
def test_workers_give_gymnasiums_numbers_on_the_batched_engine(mode):
    found = on_one_and_on_more("Hopper-v5", 2, 60, autoreset_mode=mode)
    assert_same(found, play_vector(gym.make_vec("Hopper-v5", 5, "sync", {"autoreset_mode": mode}), 60))
    assert open_run("on2").verify(replay=True).ok


def test_a_keys_first_slot_sets_its_dtype_across_processes():
    found = on_one_and_on_more("FrozenLake-v1", 3, 60)  # "prob" is the int 1 at a reset, and a float later
    assert_same(found, play_vector(gym.make_vec("FrozenLake-v1", 5, "sync"), 60))
    assert {step[-1]["prob"].dtype.kind for step in found} == {"i", "f"}


def test_every_space_crosses_processes():
    everything = spaces.Dict(SPACES)
    on_one_and_on_more(functools.partial(Sampler, everything), 2, 9, slots=3, autoreset_mode="same_step")


def test_a_scenario_binds_every_process():
    text = example_scenarios()["example:cartpole"].read_text()
    Path("few.sdl.yaml").write_text(text.replace("limit: 100", "limit: 1"))
    envs = raes_gym.make_vec("few.sdl.yaml", 2, "run", workers=2)
    envs.reset(seed=0)
    assert envs.action_masks().tolist() == [[True, True]] * 2
    envs.step(np.array([1, 0]))
    assert envs.action_masks().tolist() == [[True, True], [False, True]]
    assert envs.step(np.array([1, 0]))[3].tolist() == [False, True]
    envs.close()
    endings = {each.entry.slot: each.ending for each in open_run("run").episodes}
    assert endings == {0: Ending.INTERRUPTED, 1: Ending.BUDGET_EXHAUSTED}


_VALUES = st.sampled_from([0, 3, 0.7, True, np.float32(1.5), np.bool_(True), np.int8(2)])
_INFOS = st.fixed_dictionaries(
    {},
    optional={
        "number": _VALUES,
        "array": st.sampled_from([np.ones(2, int), np.full(2, 0.5)]),
        "object": st.sampled_from(["text", None, [1], (2, 3)]),
        "nested": st.fixed_dictionaries({}, optional={"number": _VALUES, "empty": st.just({})}),
    },
)


@given(st.lists(st.lists(_INFOS, min_size=5, max_size=5), min_size=1, max_size=3))
def test_any_infos_join_as_gymnasium_joins_them(steps):
    shares, space = [range(2), range(2, 3), range(3, 5)], spaces.Discrete(2)
    theirs = gym.vector.VectorEnv()
    theirs.num_envs = 5
    with nameless_file() as file:
        views = [SharedArrays(file.fileno(), (space, space), shares, own) for own in range(3)]
    for infos in steps:
        expected, leftovers = {}, []
        for slot, info in enumerate(infos):
            theirs._add_info(expected, info, slot)
        for memory, rows in zip(views, shares, strict=True):
            columns, zeros = {}, np.zeros(len(rows), int)
            own = np.arange(len(rows)), infos[rows.start : rows.stop]
            Tabulator(len(rows), copies=False).add(columns, LATEST, own)
            leftovers.append(memory.write(VectorResult(zeros, zeros, zeros, zeros, columns)))
        joined = views[0].read(leftovers, with_last=False).infos
        np.testing.assert_equal(dict_format(joined, LATEST, 5), infos)
        assert_same(sorted_keys(vector_format(joined, LATEST)), sorted_keys(expected))
        lacking = views[0].lacks(joined)
        for memory in views:
            memory.add(lacking)


@pytest.mark.parametrize(
    ("values", "expected"),
    [([{}, 1], {1: 1}), ([1, {}], [1, 0]), ([1, {"a": 2}], {0: 1, "a": [0, 2], "_a": [False, True]})],
)
def test_a_key_may_be_a_dict_in_some_slots_only(values, expected):
    columns = {}
    Tabulator(2, copies=False).add(columns, LATEST, (np.arange(2), [{"key": each} for each in values]))
    assert dict_format(columns, LATEST, 2) == [{"key": each} for each in values]
    np.testing.assert_equal(vector_format(columns, LATEST), {"key": expected, "_key": [True, True]})


def sorted_keys(infos):
    return {key: sorted_keys(each) if isinstance(each, dict) else each for key, each in sorted(infos.items())}


class Puppet(gym.Env):
    """Observes its step count. Action 1 terminates, 2 raises, 3 kills its process, 4 presses Ctrl-C."""

    metadata = {"render_modes": ["ansi"]}  # noqa: RUF012
    observation_space, action_space = spaces.Discrete(1000), spaces.Discrete(5)
    render_mode, pay = "ansi", 1.0

    def __init__(self, caller=0):
        self.caller, self.count = caller, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = (options or {}).get("start", 0)
        return self.count, {}

    def step(self, action):
        if action == 2:
            raise KeyError("broken")
        if action in (3, 4):
            os.kill(*((os.getpid(), signal.SIGKILL) if action == 3 else (self.caller, signal.SIGINT)))
        self.count += 1
        return self.count, self.pay, bool(action == 1), False, {"pid": os.getpid()}

    def action_masks(self):
        return np.arange(5) <= self.count

    def render(self):
        return f"at {self.count}"

    def get_sum(self, a, b):
        return self.count + a + b


def puppets(**options):
    return raes_gym.make_vec(functools.partial(Puppet, os.getpid()), 4, "run", workers=2, **options)


def endings():
    return sorted((each.entry.slot, each.ending.value, each.entry.steps) for each in open_run("run").episodes)


def test_each_call_reaches_the_slots_of_every_process():
    envs = puppets(autoreset_mode="disabled")
    with pytest.raises(RaesGymError, match="No episode is running in slot 0"):
        envs.step([0] * 4)
    envs.reset()
    assert envs.reset(options={"reset_mask": np.arange(4) == 3, "start": 2})[0].tolist() == [0, 0, 0, 2]
    envs.set_attr("pay", [1, 2, 3, 4])
    _, rewards, _, _, infos = envs.step(np.array([0, 0, 1, 0]))
    assert rewards.tolist() == [1, 2, 3, 4]
    assert (infos["pid"] == os.getpid()).tolist() == [True, True, False, False]
    with pytest.raises(RaesGymError, match="No episode is running in slot 2"):
        envs.step([0] * 4)
    assert envs.get_attr("count") == (1, 1, 1, 3)
    assert envs.call("get_sum", 10, b=100) == (111, 111, 111, 113)
    assert envs.render() == ("at 1", "at 1", "at 1", "at 3")
    assert envs.action_masks().sum(axis=1).tolist() == [2, 2, 2, 4]
    with pytest.raises(AttributeError, match="absent"):
        envs.get_attr("absent")
    with pytest.raises(RaesGymError, match="cannot be sent"):
        envs.set_attr("pay", threading.Lock())
    assert envs.get_attr("pay") == (1, 2, 3, 4)
    envs.close()
    with pytest.raises(ProcessLookupError):
        os.kill(infos["pid"][3], 0)
    with pytest.raises(RaesGymError, match="closed"):
        envs.reset()


def test_refusals_faults_and_ctrl_c_end_what_they_would_in_one_process():
    envs = puppets()
    envs.reset()
    for refused in ([9, 0, 0, 0], [0, 0, 0, 9], [0, 0, 0], np.array([0, 0, 0, 0.5])):
        with pytest.raises(ActionRefused):
            envs.step(refused)
    assert envs.get_attr("count") == (0, 0, 0, 0)
    with pytest.raises(KeyError, match="broken"):
        envs.step(np.array([0, 0, 0, 2]))
    assert envs.step(np.array([0, 0, 0, 9]))[0].tolist() == [2, 2, 2, 0]  # that slot only opens an episode
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        envs.step(np.array([0, 0, 4, 0]))
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    with pytest.raises(RaesGymError, match="Call reset"):
        envs.step([0] * 4)
    envs.reset()
    assert envs.step([1] * 4)[0].tolist() == [1] * 4
    envs.close()
    cut = [(slot, "interrupted", 3) for slot in range(3)] + [(3, "interrupted", 1), (3, "simulator_fault", 0)]
    assert endings() == sorted(cut + [(slot, "terminated", 1) for slot in range(4)])


def test_a_worker_that_dies_ends_its_own_episodes_as_faults():
    envs = puppets()
    envs.reset(seed=0)
    envs.step([0] * 4)
    envs.shares.flush()
    with pytest.raises(WorkerLost, match=r"slots 2 to 3 is gone.*signal 9"):
        envs.step([0, 0, 0, 3])
    assert endings() == [
        (0, "interrupted", 2),
        (1, "interrupted", 2),
        (2, "simulator_fault", 1),
        (3, "simulator_fault", 1),
    ]
    assert open_run("run").verify().ok
    envs.close()


SCRIPT = """
import json, multiprocessing, os, signal, sys
import gymnasium as gym, raes_gym
from gymnasium.envs.classic_control import CartPoleEnv

class Known(CartPoleEnv):
    pid = property(lambda self: os.getpid())

def play():
    gym.register("Known-v0", "__main__:Known")
    envs = raes_gym.make_vec("Known-v0", 2, "run", workers=2)
    envs.reset()
    envs.step([0, 0])
    print(json.dumps(envs.get_attr("pid")), flush=True)
    os.killpg(0, signal.SIGTERM) if sys.argv[1] == "SIGTERM" else os.kill(os.getpid(), signal.SIGKILL)

if sys.argv[1] == "SIGTERM":
    play()
daemon = multiprocessing.get_context("fork").Process(target=play, daemon=True)
daemon.start()
daemon.join()
"""


@pytest.mark.parametrize(("ending", "sealed"), [("SIGTERM", 2), ("SIGKILL", 1)])
def test_no_worker_outlives_a_script_that_has_no_main_guard(ending, sealed):
    Path("script.py").write_text(SCRIPT)
    options = {"env": {**os.environ, "PYTHONPATH": import_path()}, "start_new_session": True}
    # The worker shares these pipes, so they close only when it has ended.
    done = subprocess.run([sys.executable, "script.py", ending], capture_output=True, timeout=120, **options)
    assert done.stderr == b""
    assert len(set(json.loads(done.stdout))) == 2
    assert len(list(Path("run").glob("writers/*/seal.json"))) == sealed


def test_by_default_an_env_that_workers_cannot_make_alike_stays_here(monkeypatch):
    monkeypatch.setattr(spread, "usable_cores", lambda: 2)
    monkeypatch.setitem(sys.modules, "only_here", types.SimpleNamespace(Env=CartPoleEnv))
    envs = raes_gym.make_vec(EnvSpec("OnlyHere-v0", "only_here:Env"), 32)
    assert (envs.workers, envs.reset()[0].shape) == (1, (32, 4))


def test_an_env_that_a_worker_would_make_otherwise_is_refused():
    limits = iter(range(5, 99))
    with pytest.raises(RaesGymError, match=r"other arguments.*workers=1"):
        raes_gym.make_vec(lambda: gym.make("CartPole-v1", max_episode_steps=next(limits)), 2, workers=2)
    lock = threading.Lock()
    with pytest.raises(RaesGymError, match=r"lock.*workers=1"):
        raes_gym.make_vec(lambda: lock and Puppet(), 2, workers=2)


class Noisy(Puppet):
    def step(self, action):
        return 0, np.random.rand(), False, False, {}


class Homebound(Puppet):
    def step(self, action):
        return 0, 0.0, False, False, {"lock": threading.Lock()}


@pytest.mark.parametrize(
    ("env", "slots", "options", "expected"),
    [
        ("Hopper-v5", 1024, {}, (8, 1, True)),
        ("Hopper-v5", 64, {"threads": 2}, (1, 2, True)),
        ("Reacher-v5", 64, {"threads": 2}, (2, 1, True)),
        ("Hopper-v5", 256, {"threads": 2}, (2, 1, True)),
        ("CartPole-v1", 64, {"threads": 2}, (2, 1, True)),
        ("Hopper-v5", 31, {}, (1, 8, True)),
        ("Hopper-v5", 64, {"threads": 1}, (1, 1, True)),
        ("Hopper-v5", 64, {"workers": 2}, (2, 4, True)),
        ("Hopper-v5", 12, {"workers": 50}, (12, 1, False)),
        ("Hopper-v5", 64, {"wrappers": [gym.wrappers.ClipAction]}, (1, 8, True)),
        ("Hopper-v5", 64, {"kwargs": {"render_mode": "human"}}, (1, 8, True)),
        ("Hopper-v5", 64, {"kwargs": {"shared": object()}}, (1, 8, True)),
        (Puppet, 64, {}, (1, 8, True)),
        ("CartPole-v1", 1024, {}, (8, 1, True)),
        (EnvSpec("Partial-v0", functools.partial(CartPoleEnv)), 64, {}, (8, 1, True)),
        (EnvSpec("Noisy-v0", Noisy, disable_env_checker=True), 64, {}, (1, 8, True)),
        (EnvSpec("Homebound-v0", Homebound, disable_env_checker=True), 64, {}, (1, 8, True)),
        (EnvSpec("Closure-v0", (lambda name: lambda: gym.make(name))("CartPole-v1")), 64, {}, (1, 8, True)),
    ],
)
def test_the_default_is_a_plain_rule(monkeypatch, env, slots, options, expected):
    monkeypatch.setattr(spread, "usable_cores", lambda: 8)
    source = EnvSource.of(env, options.get("kwargs"), options.get("wrappers", ()))
    plan = VectorPlan(source, slots, AutoresetMode.NEXT_STEP, None, [], for_sb3=False)
    shares, threads, spins = spread.spread_of(plan, options.get("workers"), options.get("threads"))
    assert (len(shares), threads, spins) == expected
    assert [slot for share in shares for slot in share] == list(range(slots))
