"""Training wrappers for Atari end an episode at each lost life. A benchmark scores whole games."""

from raes_gym.episodes.recipe import wrappers_of
from raes_gym.stepping.plain_simulator import Env


def play_whole_games(env: Env) -> bool:
    """Switch off the wrappers that split games into lives. Returns whether there were any."""
    found = False
    for wrapper in wrappers_of(env):
        own = vars(wrapper)
        if "was_real_done" in own:  # `EpisodicLifeEnv`, in each of its many copies
            wrapper.step, wrapper.reset, found = wrapper.env.step, wrapper.env.reset, True
        if own.get("terminal_on_life_loss") is True:  # `AtariPreprocessing`
            wrapper.terminal_on_life_loss, found = False, True
    return found
