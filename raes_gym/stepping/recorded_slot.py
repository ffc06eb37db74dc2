"""One env's machine with its recorder, which can be asked for the running episode and the last one."""

from raes_gym.core.errors import EpisodeNotRunning
from raes_gym.core.facts import Lineage, Turn
from raes_gym.episodes.entry import episode_id
from raes_gym.episodes.episode import Episode
from raes_gym.episodes.recent import RecentEpisodes
from raes_gym.episodes.recorder import Recorder
from raes_gym.episodes.task import Task
from raes_gym.runs.destination import Destination
from raes_gym.stepping.plain_simulator import PlainSimulator
from raes_gym.stepping.single_slot import SingleSlot


class RecordedSlot(SingleSlot):
    """Without a destination, it keeps those two episodes in memory and writes nothing."""

    def __init__(
        self, task: Task, simulator: PlainSimulator, destination: Destination | None, *, transparent: bool
    ) -> None:
        self._recent = recent = RecentEpisodes(task)

        def new_recorder() -> Recorder:
            if destination is None:
                return Recorder(task, 1, lambda: ("w0", [recent]), timely=False)
            return destination.recorder(task, simulator.engine, simulator.model, 1, recent)

        super().__init__(task, simulator, new_recorder, transparent=transparent)

    def last_episode(self) -> Episode | None:
        self.flush()
        return self._recent.last_episode()

    def so_far(self) -> tuple[Lineage, list[Turn]]:
        """The lineage and the turns of the running episode."""
        if not self.is_running:
            raise EpisodeNotRunning(
                "Only a running episode offers a decision. Call reset(), or ask last_episode for one."
            )
        self.flush()
        assert isinstance(self.episodes.log, Recorder)
        lineage, number = self.episodes.log.place(0, None)
        return self._recent.so_far(number, episode_id(lineage, number))

    def open_lineage(self) -> Lineage:
        """The episodes that the next reset follows, unless there are enough for a new lineage."""
        if self.is_running:
            return self.so_far()[0]
        log = self.episodes.log
        episode = self.last_episode() if log and not log.closed and self.episodes.opened else None
        return episode.lineage if episode else ()
