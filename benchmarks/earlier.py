"""A contender from another checkout of raes_gym. It lives in a process of its own, and takes turns."""

import json
import os
import pkgutil
import subprocess
import sys


class Earlier:
    """`maker` names a function of `arguments` that returns the work of one turn, which a call does."""

    def __init__(self, checkout, maker, *arguments):
        self._process = subprocess.Popen(
            [sys.executable, __file__, maker, json.dumps(arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "PYTHONPATH": os.pathsep.join([checkout, os.environ.get("PYTHONPATH", "")])},
            text=True,
        )

    def __call__(self):
        print(file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.communicate()


if __name__ == "__main__":
    replies, sys.stdout = sys.stdout, sys.stderr
    work = pkgutil.resolve_name(sys.argv[1])(*json.loads(sys.argv[2]))
    for _ in sys.stdin:
        print(json.dumps(work()), file=replies, flush=True)
