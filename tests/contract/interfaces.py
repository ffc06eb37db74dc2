"""An adapter for each interface. To hold a new one to the contract, add it to `INTERFACES`.

An adapter's `traits` say which rows apply to it, and which of their variants:

    driven      the caller resets and steps         evaluated   planned trials, in which a fault loses one
    single      one env                             policy      it calls a policy in this process
    vector      two slots, given the same moves     scenario    it can enforce one
    foreign     it records another's vector env     python      each slot is a `gym.Env`
    as_given    the env gets the caller's object    batch       it runs on `mujoco.batch`
    discrete    it takes any action space           next_step, same_step, no_autoreset

and the names sb3, http and archetype, for what only that protocol does.
"""

import contextlib
import copy
import dataclasses
import json
from collections import defaultdict
from dataclasses import dataclass, field

import gymnasium as gym
import numpy as np

import raes_gym
from raes_gym.hosting.archetype import HostedRequest, Runner, Trial
from tests.contract.counters import count_in, stage

RUN = "run"
SLOTS = 2


@dataclass
class Setting:
    """What to play on: an id with its arguments, and perhaps a scenario that names both."""

    env_id: str
    env_kwargs: dict
    scenario: str | None = None
    max_steps: int | None = None  # an evaluation's
    asks_masks: bool = False

    @property
    def env(self):
        return self.scenario or self.env_id

    @property
    def kwargs(self):
        return {} if self.scenario else self.env_kwargs


@dataclass(frozen=True)
class Reset:
    """A move of the caller. `does` is what the env's reset then does, as in `Script.reset`."""

    does: object = None


@dataclass
class Played:
    """What the caller or the policy got."""

    calls: list = field(default_factory=list)  # (count, reward, terminated, truncated), or an exception
    masks: list = field(default_factory=list)
    raised: BaseException | None = None  # by an evaluation as a whole


def _in_every_slot(values):
    first, *others = values
    assert others == [first] * (SLOTS - 1)
    return first


def _for_every_slot(action):
    """A batch as its users would make it: arrays and tensors are stacked, and anything else is listed."""
    if isinstance(action, np.ndarray | np.generic):
        return np.stack([action] * SLOTS)
    if type(action).__name__ == "Tensor":
        return action.expand(SLOTS, *action.shape).clone()
    return [action] * SLOTS


class Interface:
    def __init__(self, name, traits, **options):
        self.name, self.traits, self.options = name, {*self.shared_traits.split(), *traits.split()}, options

    def setting(self, scenario_for, actions="box", bounds=None, **others):
        """The counting env that suits this interface and the current script."""
        script = stage.script
        name = (
            "CountingRobot" if "batch" in self.traits else "UnbatchedRobot" if script.blows_up else "Counter"
        )
        env_id, kwargs = f"contract/{name}-v0", {"actions": actions, "arm": "archetype" in self.traits}
        if name != "Counter" and script.truncates:
            kwargs["max_episode_steps"] = script.truncates
        return Setting(env_id, kwargs, bounds and scenario_for(env_id, kwargs, bounds), **others)

    def play(self, setting, moves):
        """Records into `RUN`, and returns a `Played`."""
        raise NotImplementedError

    def histories(self, run):
        """A list of episodes for each slot or trial. All had the same moves."""
        raise NotImplementedError


class Driven(Interface):
    """Subclasses give `open(setting)`, `reset(env, seed)`, `step(env, action)` and `masks(env)`."""

    def play(self, setting, moves):
        played, env, seed = Played(), self.open(setting), 0
        try:
            for move in moves if isinstance(moves[0], Reset) else [Reset(), *moves]:
                try:
                    if isinstance(move, Reset):
                        self._reset_as_scripted(env, seed := seed + SLOTS, move)
                        continue
                    if setting.asks_masks:
                        played.masks.append(self.masks(env))
                    played.calls.append(self.step(env, copy.deepcopy(move)))
                except (Exception, KeyboardInterrupt) as error:
                    played.calls.append(error)
        finally:
            env.close()
        return played

    def _reset_as_scripted(self, env, seed, move):
        script = stage.script
        stage.script = dataclasses.replace(script, reset=move.does)
        try:
            self.reset(env, seed)
        finally:
            stage.script = script

    def reset(self, env, seed):
        env.reset(seed=seed)

    def histories(self, run):
        by_slot = defaultdict(list)
        for episode in run.episodes:
            by_slot[episode.entry.slot].append(episode)
        if "same_step" in self.traits:  # an ending opens an episode that nobody asked for
            for episodes in by_slot.values():
                episodes[:] = [each for each in episodes if each.steps or each.seed is not None]
        return [by_slot[slot] for slot in range(SLOTS if "vector" in self.traits else 1)]


class Wrapper(Driven):
    shared_traits = "driven single scenario python discrete as_given no_autoreset"

    def open(self, setting):
        return raes_gym.make(setting.env, RUN, **self.options, **setting.kwargs)

    def step(self, env, action):
        observation, reward, terminated, truncated, _ = env.step(action)
        return count_in(observation).item(), reward, terminated, truncated

    def masks(self, env):
        return env.action_masks().tolist()


class MakeVec(Driven):
    shared_traits = "driven vector scenario discrete"

    def open(self, setting):
        envs = raes_gym.make_vec(setting.env, SLOTS, RUN, threads=1, **self.options, **setting.kwargs)
        assert envs.engine == ("mujoco.batch" if "batch" in self.traits else "gymnasium")
        return envs

    def step(self, env, action):
        observations, rewards, terminated, truncated, infos = env.step(_for_every_slot(action))
        if "same_step" in self.traits and (terminated | truncated).all():
            assert count_in(observations).tolist() == [0] * SLOTS
            observations = np.stack(infos["final_obs"])
        columns = count_in(observations), rewards, terminated, truncated
        return _in_every_slot(zip(*(column.tolist() for column in columns), strict=True))

    def masks(self, env):
        return _in_every_slot(np.asarray(env.action_masks()).tolist())


class VectorWrapper(MakeVec):
    shared_traits = "driven vector foreign python discrete as_given"

    def open(self, setting):
        envs = gym.make_vec(setting.env_id, SLOTS, "sync", self.options, **setting.kwargs)
        return raes_gym.RaesVectorWrapper(envs, RUN)


class SB3(Driven):
    shared_traits = "driven vector scenario discrete same_step sb3"

    def open(self, setting):
        return raes_gym.make_sb3_vec(setting.env, SLOTS, RUN, threads=1, **setting.kwargs)

    def reset(self, env, seed):
        env.seed(seed)
        env.reset()

    def step(self, env, action):
        return _in_every_slot(map(self._of_slot, *env.step(_for_every_slot(action))))

    def _of_slot(self, observation, reward, done, info):
        if done:
            assert count_in(observation) == 0
            observation = info["terminal_observation"]
        truncated = info["TimeLimit.truncated"]
        return count_in(observation).item(), reward.item(), bool(done) and not truncated, truncated

    def masks(self, env):
        return _in_every_slot(np.stack(env.env_method("action_masks")).tolist())


class ScriptedPolicy:
    """Makes move k when it is shown k. A move that is an exception's type is raised."""

    def __init__(self, moves):
        self.moves, self.masks, self.seeds = moves, {}, []

    def reset(self, seed):
        self.seeds.append(seed)

    def __call__(self, observation, action_masks=None):
        count = int(count_in(observation))
        self.masks[count] = None if action_masks is None else np.asarray(action_masks).tolist()
        if isinstance(move := self.moves[count], type):
            raise move("scripted")
        return copy.deepcopy(move)


class BatchedPolicy:
    batched, width = True, SLOTS

    def __init__(self, policy):
        self.policy = policy

    def reset_rows(self, rows, seeds):
        self.policy.seeds.extend(seeds)

    def __call__(self, observations, action_masks=None):
        count = _in_every_slot(count_in(observations).tolist())
        masks = None if action_masks is None else _in_every_slot(np.asarray(action_masks).tolist())
        return _for_every_slot(self.policy([count], masks))


class Evaluated(Interface):
    """Subclasses give `evaluate(setting, policy)`."""

    trials = SLOTS

    def play(self, setting, moves):
        played, policy = Played(calls=None), ScriptedPolicy(moves)
        try:
            self.evaluate(setting, policy)
        except (raes_gym.RaesGymError, KeyboardInterrupt) as error:
            played.raised = error
        played.masks = list(policy.masks.values())
        return played

    def histories(self, run):
        return [[episode] for episode in run.episodes] or [[]]

    def given(self, policy):
        return BatchedPolicy(policy) if self.options.get("batched") else policy


class Evaluation(Evaluated):
    shared_traits = "evaluated policy scenario discrete"

    def evaluate(self, setting, policy):
        options = {"env_kwargs": setting.kwargs, "max_steps": setting.max_steps, "workers": 1}
        raes_gym.evaluate(setting.env, self.given(policy), SLOTS, out=RUN, **options)


class Archetype(Evaluated):
    shared_traits = "evaluated policy scenario python archetype"
    trials = 1

    def evaluate(self, setting, policy):
        config = {"env_kwargs": setting.env_kwargs}
        if setting.scenario:
            with raes_gym.make(setting.scenario) as env:
                env.reset(seed=0)
            config["scenario_digest"] = env.last_episode.task.bounds.digest
        trial = Trial(
            trial_id=0,
            suite="contract",
            task_id=0,
            seed=7,
            instruction="Count.",
            max_transitions=setting.max_steps or 1000,
            environment_id=setting.env_id,
            policy_id="scripted",
            config_json=json.dumps(config),
        )
        runner = Runner(policies={"scripted": self.given(policy)}, scenario=setting.scenario, record=RUN)
        runner.play(HostedRequest("contract", [trial])).validate()


class Http(Evaluated):
    shared_traits = "evaluated scenario python discrete http"
    trials = 1

    def play(self, setting, moves):
        played = Played()
        options = {"env_kwargs": setting.kwargs, "max_steps": setting.max_steps, "seed": 0}
        with raes_gym.serve(setting.env, 1, RUN, **options) as server:
            with contextlib.closing(raes_gym.connect(server.url, token=server.token)) as env:
                try:
                    env.reset()
                    for move in moves:
                        if setting.asks_masks:
                            played.masks.append(env.action_masks().tolist())
                        observation, *rest, _ = env.step(move)
                        played.calls.append((count_in(observation).item(), *rest))
                except raes_gym.RaesGymError as error:
                    played.calls.append(error)
            server.wait()
        return played


_MODES = {"next_step": "NextStep", "same_step": "SameStep", "no_autoreset": "Disabled"}
INTERFACES = [
    Wrapper("wrapper", ""),
    Wrapper("governed", "", governed=True),
    *(
        VectorWrapper(f"vector_wrapper.{mode}", mode, autoreset_mode=gym.vector.AutoresetMode(value))
        for mode, value in _MODES.items()
    ),
    *(
        MakeVec(f"make_vec.{engine}.{mode}", f"{engine} {mode}", autoreset_mode=value)
        for engine in ("python", "batch")
        for mode, value in _MODES.items()
    ),
    SB3("sb3.python", "python"),
    SB3("sb3.batch", "batch"),
    Evaluation("evaluate", "python"),
    Evaluation("evaluate.batched.python", "python", batched=True),
    Evaluation("evaluate.batched.batch", "batch", batched=True),
    Http("http", ""),
    Archetype("archetype", ""),
]


def having(traits):
    """The interfaces with all of these traits. One that starts with "-" must be absent."""
    return [
        each
        for each in INTERFACES
        if all((trait.lstrip("-") in each.traits) != trait.startswith("-") for trait in traits.split())
    ]


def name_of(interface):
    return interface.name
