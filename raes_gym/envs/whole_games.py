"""Training wrappers for Atari end an episode at each lost life. A benchmark scores whole games."""

from typing import Any

from gymnasium.vector import SyncVectorEnv

from raes_gym.episodes.recipe import wrappers_of


def play_whole_games(env: Any) -> bool:
    """Switch off the wrappers that split games into lives. Returns whether there were any."""
    in_slots = (
        [play_whole_games(each) for each in env.unwrapped.envs]
        if isinstance(env.unwrapped, SyncVectorEnv)
        else []
    )
    found = any(in_slots)
    for wrapper in wrappers_of(env):
        own = vars(wrapper)
        if "was_real_done" in own:  # `EpisodicLifeEnv`, in each of its many copies
            wrapper.step, wrapper.reset, found = wrapper.env.step, wrapper.env.reset, True
        if own.get("terminal_on_life_loss") is True:  # `AtariPreprocessing`
            wrapper.terminal_on_life_loss, found = False, True
    return found
