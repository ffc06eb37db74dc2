import ctypes.util
import os
import shutil
import signal
import subprocess
import sys

import pytest
from hypothesis import settings


def osmesa_loads():
    """A listed library may still not load. It is tried apart, to keep its LLVM out of this process."""
    load = f"import ctypes; ctypes.CDLL({ctypes.util.find_library('OSMesa') or 'libOSMesa.so'!r})"
    return subprocess.run([sys.executable, "-S", "-c", load], capture_output=True).returncode == 0


os.environ.setdefault("MUJOCO_GL", "osmesa" if osmesa_loads() else "disable")
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
os.environ.setdefault("OMP_NUM_THREADS", "1")

# Under nohup or as a shell's background job these start out ignored, also in the processes that tests stop.
signal.signal(signal.SIGHUP, signal.SIG_DFL)
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _work_in_a_temporary_directory(tmp_path, monkeypatch):
    """MuJoCo writes its log into the working directory, and examples write runs there."""
    monkeypatch.chdir(tmp_path)


# System software that pip cannot install: how to find it, and its Debian package.
SYSTEM_NEEDS = {
    "chromium": (lambda: shutil.which("chromium"), "chromium"),
    "latex": (
        lambda: shutil.which("pdflatex") and shutil.which("pdftotext"),
        "texlive-latex-recommended and poppler-utils",
    ),
    "opengl": (lambda: os.environ["MUJOCO_GL"] != "disable", "libosmesa6"),
}


def pytest_configure(config):
    for name, (_, package) in SYSTEM_NEEDS.items():
        config.addinivalue_line("markers", f"{name}: needs {package}")


def pytest_runtest_setup(item):
    """`make test` needs nothing but pip, so it passes over what lacks its software. CI never does."""
    for name, (present, package) in SYSTEM_NEEDS.items():
        if item.get_closest_marker(name) and not os.environ.get("CI") and not present():
            pytest.skip(f"needs the system package {package}")


@pytest.fixture
def cli(capsys):
    """Runs `raes-gym` in this process, and returns its exit code with all that it printed."""
    from raes_gym.cli.main import main

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(each) for each in arguments])
        printed = capsys.readouterr()
        return stop.value.code, printed.out + printed.err

    return run
