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
