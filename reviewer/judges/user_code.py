"""Read the source of a user-defined function, referenced as `module:function`, and import it."""

import ast
import sys
from collections.abc import Callable, Iterator
from functools import reduce
from importlib import import_module, invalidate_caches
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from reviewer.core.errors import ReviewerError


def read_module_sources(function_reference: str, module_directory: Path) -> dict[str, str]:
    """Return the source of the function's module and its local imports, keyed by module name.

    An import is local if it is in `module_directory` or in the function's installed package. No code is
    executed.
    """
    main_module = function_reference.partition(":")[0]
    root_directory = (
        module_directory
        if _find_module_file(main_module, module_directory)
        else _find_installation_directory(main_module)
    )
    sources: dict[str, str] = {}
    pending_modules = [main_module]
    while root_directory and pending_modules:
        module_name = pending_modules.pop()
        is_user_module = (
            root_directory == module_directory
            or module_name.partition(".")[0] == main_module.partition(".")[0]
        )
        if (
            is_user_module
            and module_name not in sources
            and (path := _find_module_file(module_name, root_directory))
        ):
            sources[module_name] = path.read_text(encoding="utf-8", errors="backslashreplace")
            pending_modules.extend(_iter_imported_names(path, module_name))
    return sources


def is_installed(module_name: str) -> bool:
    """Return whether the module's top-level package can be found on `sys.path`, without importing it."""
    return _find_installation_directory(module_name) is not None


def _find_module_file(module_name: str, root_directory: Path) -> Path | None:
    if module_name.partition(".")[0] in ("", "reviewer"):
        return None
    base_path = root_directory.joinpath(*module_name.split("."))
    return next(
        (path for path in (base_path / "__init__.py", base_path.with_suffix(".py")) if path.is_file()), None
    )


def _find_installation_directory(module_name: str) -> Path | None:
    """Return the directory that contains the module's top-level package, without importing it."""
    try:
        spec = find_spec(module_name.partition(".")[0])
    except ValueError:
        return None
    location = spec and next(iter(spec.submodule_search_locations or ()), spec.origin)
    return Path(location).parent if location else None


def _iter_imported_names(path: Path, module_name: str) -> Iterator[str]:
    """Yield the name of every module that the file at `path` may import."""
    try:
        tree = ast.parse(path.read_bytes())
    except SyntaxError, ValueError:
        return
    package = module_name.split(".") if path.stem == "__init__" else module_name.split(".")[:-1]
    if "." in module_name:
        yield module_name.rpartition(".")[0]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parents = package[: len(package) - node.level + 1] if node.level else []
            base_name = ".".join(filter(None, (*parents, node.module)))
            yield from (base_name, *(f"{base_name}.{alias.name}" for alias in node.names))


def load_function(function_reference: str, module_directory: Path) -> Callable[..., Any]:
    """Import the function, searching `module_directory` first.

    Modules in that directory are imported again, so the code that runs is what `read_module_sources` read.
    Raises ReviewerError if the import fails or the object is not callable.
    """
    module_name, _, function_name = function_reference.partition(":")
    root_directory = str(module_directory.resolve())
    invalidate_caches()
    for source_module in read_module_sources(function_reference, module_directory):
        if _find_module_file(source_module, module_directory):
            sys.modules.pop(source_module, None)
    sys.path[:] = [root_directory, *(entry for entry in sys.path if entry != root_directory)]
    # Cached bytecode is validated by size and mtime in whole seconds, so it can be stale after a quick edit.
    previous_bytecode_flag, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        function: Any = reduce(getattr, function_name.split("."), import_module(module_name))
    except (Exception, SystemExit) as error:  # noqa: BLE001 - user code may raise anything
        raise ReviewerError(
            f"Cannot load {function_reference}: {type(error).__name__}: {error}.",
            f"Put {module_name.replace('.', '/')}.py in {root_directory},"
            f" define {function_name} in it, and check that it imports.",
        ) from None
    finally:
        sys.dont_write_bytecode = previous_bytecode_flag
    if not callable(function):
        raise ReviewerError(
            f"{function_reference} is not a function.", "Name a callable, as module:function."
        )
    return function  # type: ignore[no-any-return]
