"""How many cores this process may use."""

import contextlib
import math
import os
import sys
from pathlib import Path


def usable_cores() -> int:
    """The cores that this process may keep busy: its affinity, within the CPU quota of its cgroups."""
    if sys.platform != "linux":
        return os.cpu_count() or 1
    quota = _quota(Path("/sys/fs/cgroup"), Path("/proc/self/cgroup"))
    return max(int(min(len(os.sched_getaffinity(0)), quota)), 1)


def _quota(mount: Path, memberships: Path) -> float:
    """In cores. A cgroup's ancestors bind it too, and in a container only the last of them is in view."""
    quotas = [math.inf]
    for line in memberships.read_text().splitlines() if memberships.exists() else ():
        _, controllers, group = line.split(":", 2)
        files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        for folder in (Path(group), *Path(group).parents):
            with contextlib.suppress(OSError, ValueError):  # no such controller, or a quota of "max"
                place = mount / controllers / folder.relative_to("/")
                allowed, period = (int(word) for name in files for word in (place / name).read_text().split())
                quotas += [allowed / period] if allowed > 0 else []
    return min(quotas)
