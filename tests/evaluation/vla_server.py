"""A real vla-eval model server on loopback: `python vla_server.py PORT BEHAVIOUR [MARK]`."""

import asyncio
import os
import pickle
import sys
from pathlib import Path

import numpy as np
from vla_eval.model_servers.predict import PredictModelServer
from vla_eval.model_servers.serve import serve

port, behaviour, *mark = sys.argv[1:]


class Tiny(PredictModelServer):
    """Pushes by 0.25, then 0.5. It misbehaves at the observation `mark`, and logs all that it is sent."""

    async def on_episode_start(self, config, ctx):
        self._log(config)
        await super().on_episode_start(config, ctx)

    async def on_observation(self, obs, ctx):
        self._log(obs)
        if obs["state"].tolist() == [float(each) for each in mark]:
            if behaviour == "dies":
                os._exit(1)
            if behaviour == "stalls":
                await asyncio.sleep(3600)
            raise ValueError("no idea")
        await super().on_observation(obs, ctx)

    def predict(self, obs, ctx):
        if behaviour == "arm":
            return {"actions": np.zeros(7)}
        return {"actions": np.array([[0.25], [0.5]])}

    def _log(self, message):
        with Path("received").open("ab") as file:
            pickle.dump(message, file)


serve(Tiny(), host="127.0.0.1", port=int(port))
