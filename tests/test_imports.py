import subprocess
import sys

import pytest

HEAVY = {
    "raes",
    "raes_contracts",
    "scipy",
    "torch",
    "ray",
    "modal",
    "obstore",
    "minari",
    "fastapi",
    "matplotlib",
}


@pytest.mark.parametrize(
    ("code", "unneeded"),
    [
        ("import raes_gym", {*HEAVY, "mujoco", "pydantic", "pyarrow"}),
        ("import raes_gym.cli.main", {*HEAVY, "mujoco", "pydantic", "pyarrow"}),
        (
            "import raes_gym; env = raes_gym.make('CartPole-v1', 'a'); env.reset(); env.close()",
            {*HEAVY, "mujoco"},
        ),
        ("import raes_gym; raes_gym.evaluate('Hopper-v5', 'random', episodes=2, out='b').digest", HEAVY),
    ],
)
def test_a_job_loads_only_what_it_needs(code, unneeded):
    program = f"{code}\nimport sys; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert unneeded & set(loaded.split()) == set()
