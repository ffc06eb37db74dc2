"""What a served participant said that its decisions cost."""

import json
import operator
from collections import Counter, defaultdict

from raes_gym.core.space_json import reading
from raes_gym.episodes.entry import USAGE
from raes_gym.episodes.episode import Episode

TOKENS = ("input_tokens", "output_tokens")


def token_usage(episode: Episode) -> dict[int, Counter[str]]:
    """Each of `TOKENS`, by the number of steps before the decision."""
    usage = defaultdict[int, Counter[str]](Counter)
    with reading(f"The token usage of episode {episode.episode_id}"):
        for note in episode.notes(USAGE):
            stated = json.loads(note.text)
            usage[note.step].update({name: operator.index(stated.get(name) or 0) for name in TOKENS})
    return dict(usage)
