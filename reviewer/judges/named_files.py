"""Find, without running it, the project files that a Python judge's source names."""

import ast
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

_MAX_DIRECTORY_DEPTH = 4


def iter_named_files(
    directory: Path, sources: Iterable[str], criterion_names: Collection[str]
) -> Iterator[Path]:
    """Yield the files under `directory` whose name is in a string literal of `sources`.

    For a computed name, as in `f"prompts/{name}.txt"`, a literal must end with the file's extension, and
    either a literal names its directory or its name contains one of `criterion_names`.
    """
    path_parts = {part for source in sources for part in _iter_literal_path_parts(source)}
    extensions = {f".{part.rpartition('.')[2]}" for part in path_parts if "." in part}
    for parent, directory_names, file_names in directory.walk():
        depth = len(parent.relative_to(directory).parts)
        if depth >= _MAX_DIRECTORY_DEPTH or (depth and "pyvenv.cfg" in file_names):
            directory_names.clear()
        directory_names[:] = [name for name in directory_names if not name.startswith(".")]
        is_named_directory = depth > 0 and parent.name in path_parts
        for path in map(parent.joinpath, file_names):
            is_candidate = is_named_directory or any(name in path.stem for name in criterion_names)
            if path.name in path_parts or (is_candidate and path.suffix in extensions):
                yield path


def _iter_literal_path_parts(source: str) -> Iterator[str]:
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source.removeprefix("\ufeff"))):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield from re.split(r"[/\\]", node.value)
