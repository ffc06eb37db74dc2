import functools

import pytest

import raes_gym
from tests.contract.counters import Script, stage


@pytest.fixture(autouse=True)
def _an_empty_script():
    stage.set(Script())


@pytest.fixture(scope="session")
def scenario_for(tmp_path_factory):
    """`write_scenario`, once for each env and set of bounds."""

    @functools.cache
    def path_for(_description):
        return tmp_path_factory.mktemp("scenario") / "bounds.sdl.yaml"

    def write(env_id, env_kwargs, bounds):
        path = path_for(repr((env_id, env_kwargs, bounds)))
        if not path.exists():
            raes_gym.write_scenario(env_id, path, env_kwargs=env_kwargs, **bounds)
        return str(path)

    return write
