"""Runs that released versions stored. They are never regenerated: a new format version adds its own."""

from pathlib import Path

import pytest

import raes_gym
from raes_gym.runs.documents import FORMAT_VERSION

FIXTURES = Path(__file__).with_name("fixtures")
DIGESTS_AND_EPISODES = {
    "v1/training": ("d40878a7ada822fe5daf13fc525f7633dfa9d76e3eefe662a8a823215bb80eb1", 8),
    "v1/evaluation": ("d05a969c287d43990f12be6447d895af67a731b40abd98cfa78af6b41dbfc87b", 8),
    "v1/bounded": ("65274f81d7bad0ffbcfc3ed0c71960e5cef5388d1d4d4f35bdec346130ce4e11", 3),
    "v2/bounded": ("b690549a6d80e29c3a7d3574ca6eadca8a43d9a0d8e4613dfd999e938104360e", 3),
    "v2/evaluation": ("d05a969c287d43990f12be6447d895af67a731b40abd98cfa78af6b41dbfc87b", 8),
    "v2/images": ("282299340fc1d800dc3a6b6e8b73d8ab2496abde73ec62f80b619089a8561cfa", 1),
    "v2/recovered": ("7f356fc91efbaa6553f5a0ae840d3bd6fac259cac36cd22e67d494e681f85eac", 2),
    "v2/served": ("08ac6e08d5e1187f93bd96f8d9077f62d501ca14a4852e1ba99c232ac228af24", 2),
    "v2/training": ("5fe800cefa30585d73a0f8e03f3a5f30dd731fe51f68024760dc199b5dfefe2c", 6),
}


@pytest.mark.parametrize("name", DIGESTS_AND_EPISODES)
def test_a_stored_run_opens_whole_and_verifies(name):
    run = raes_gym.open_run(FIXTURES / name)
    assert (run.digest, len(run.table())) == DIGESTS_AND_EPISODES[name]
    verification = run.verify(full=True)
    assert verification.ok, verification
    for episode in run.episodes:
        assert len(episode.rewards) == len(list(episode.values("actions"))) == episode.steps
        assert episode.decision_surface(0).participant_view.episode_id == episode.episode_id
    assert run.digest in str(run.summary())


def test_the_current_format_has_its_fixtures():
    assert f"v{FORMAT_VERSION}/training" in DIGESTS_AND_EPISODES


def test_version_2_keeps_what_lies_outside_its_digests():
    evaluation = raes_gym.open_run(FIXTURES / "v2/evaluation")
    assert evaluation.verify(signer=FIXTURES / "v2/signer.pub").signature.status == "passed"
    assert (evaluation.request.rules.deadline, evaluation.tags) == (5, {"entrant": "random"})
    training = raes_gym.open_run(FIXTURES / "v2/training")
    assert (len(training.parts), training.tags) == (2, {"algorithm": "random", "seed": 0})
    served = raes_gym.open_run(FIXTURES / "v2/served").episodes[0]
    assert "The first that is allowed." in str(served.notes("transcript"))
    assert raes_gym.open_run(FIXTURES / "v2/images").episodes[0].observations.shape == (4, 400, 600, 3)
