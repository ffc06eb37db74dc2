"""The installed packages that a piece of code comes from."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Iterator
from importlib import metadata
from types import FunctionType, MethodType, ModuleType
from typing import Any


def versions_behind(*objects: Any) -> dict[str, str]:
    """The version of each package that defines one of `objects`, or that its code uses by name."""
    modules = {name.partition(".")[0] for each in objects for name in _modules_behind(each)}
    found = (each for module in modules - sys.stdlib_module_names for each in _distributions(module))
    return dict(sorted(found))


def _modules_behind(code: Any) -> Iterator[str]:
    if isinstance(code, functools.partial):
        for part in (code.func, *code.args, *code.keywords.values()):
            yield from _modules_behind(part)
    elif isinstance(code, MethodType):
        yield from _modules_behind(code.__self__)
    elif isinstance(code, FunctionType):
        yield _home(code)
        with contextlib.suppress(ValueError):  # a variable that is not bound yet
            used = inspect.getclosurevars(code)
            yield from map(_home, [*used.nonlocals.values(), *used.globals.values()])
    elif isinstance(code, ModuleType):
        yield code.__name__
    else:
        kind = code if isinstance(code, type) else type(code)
        yield from map(_home, kind.__mro__)
        if kind.__module__ == "__main__":  # whose other names say nothing about this class
            for member in vars(kind).values():
                yield from _modules_behind(member) if isinstance(member, FunctionType) else ()
        else:
            yield from map(_home, [*getattr(sys.modules.get(kind.__module__), "__dict__", {}).values()])
        if code is not kind:
            yield from map(_home, [*getattr(code, "__dict__", {}).values()])


def _home(value: Any) -> str:
    if issubclass(type(value), ModuleType):
        return str(value.__name__)
    return str((value if issubclass(type(value), type | FunctionType) else type(value)).__module__)


@functools.cache
def _distributions(module: str) -> list[tuple[str, str]]:
    if module == "__main__" or module not in sys.modules:
        return []
    try:
        found = [metadata.distribution(module)]
    except metadata.PackageNotFoundError:
        # Finding a package of another name reads the file list of every one, so a user's module skips it.
        is_installed = "-packages" in str(getattr(sys.modules[module], "__file__", ""))
        found = [*map(metadata.distribution, _by_module().get(module, ()) if is_installed else ())]
    return [(each.name.lower().replace("_", "-"), each.version) for each in found]


_by_module = functools.cache(metadata.packages_distributions)
