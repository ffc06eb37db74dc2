"""What the system's refusal to read or write means, and what mends it."""

import errno

_REMEDIES = {
    errno.ENOSPC: "Free some space, or choose another disk.",
    errno.EDQUOT: "Free some of your quota, or choose another disk.",
    errno.EFBIG: "Raise the limit on a file's size (ulimit -f), or choose a file system without one.",
    errno.EMFILE: "Raise the limit on open files (ulimit -n), or close some envs.",
    errno.ENFILE: "The whole machine is out of file descriptors; try again later.",
    errno.ENOMEM: "Free some memory, or raise the limit on it (ulimit -v).",
    errno.EACCES: "Check its permissions, and those of the directories above it.",
    errno.EPERM: "Check its permissions, and what its file system allows.",
    errno.EROFS: "Choose a directory that can be written.",
    errno.ENOTDIR: "A part of that path is a file; choose another.",
    errno.EEXIST: "Something else has that name; move it, or choose another path.",
    errno.EISDIR: "A directory has that name; move it, or choose another path.",
    errno.ENAMETOOLONG: "Choose a shorter path.",
    errno.ENOENT: "It, or a directory above it, is absent or was removed meanwhile.",
    errno.ELOOP: "Its symbolic links form a loop; mend them.",
}


def cause_of(error: OSError | MemoryError) -> str:
    """The cause and the remedy, as two sentences."""
    if isinstance(error, MemoryError):
        return f"Out of memory. {_REMEDIES[errno.ENOMEM]}"
    remedy = _REMEDIES.get(error.errno or 0, "Check the disk or mount that holds it.")
    return f"{str(error.strerror or error).rstrip('.')}. {remedy}"
