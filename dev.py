"""Run the project from a checkout with nothing but Python 3.15+. Set-up goes into `.venv`.

python3 dev.py demo            open the demo
python3 dev.py test [ARGS]     run the tests
python3 dev.py lint            ruff, mypy and import-linter
python3 dev.py bench [NAME]    run the benchmarks
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
SCRIPTS = VENV / ("Scripts" if os.name == "nt" else "bin")
TASKS = {
    "demo": [["reviewer", "demo"]],
    "test": [["pytest", "-n", "auto", "--maxprocesses", "8", "-q"]],
    "lint": [["ruff", "check", "."], ["ruff", "format", "--check", "."], ["mypy"], ["lint-imports"]],
    "bench": [["python", "-m", "benchmarks"]],
}


def is_venv_current() -> bool:
    """Return whether `.venv` has pip and was created by this minor version of Python."""
    config = VENV / "pyvenv.cfg"
    has_pip = any(SCRIPTS.glob("pip*"))
    return has_pip and config.is_file() and "version = {}.{}.".format(*sys.version_info) in config.read_text()


def install_package(target: str) -> None:
    """Install `target` into `.venv`, unless it is installed for the current pyproject.toml."""
    stamp = VENV / hashlib.sha256(target.encode() + (ROOT / "pyproject.toml").read_bytes()).hexdigest()[:16]
    if stamp.exists():
        return
    print("Setting up .venv; this takes about a minute, once.", file=sys.stderr)
    if not is_venv_current():
        venv.create(VENV, with_pip=True, clear=True)
    run_command(["python", "-m", "pip", "install", "--quiet", "--no-compile", "--editable", target])
    stamp.touch()


def run_command(command: list[str]) -> None:
    if status := subprocess.call([str(SCRIPTS / command[0]), *command[1:]], cwd=ROOT):
        sys.exit(status)


def main() -> None:
    if sys.version_info < (3, 15):  # noqa: UP036
        sys.exit("reviewer needs Python 3.15 or newer.")
    if len(sys.argv) < 2 or sys.argv[1] not in TASKS:
        sys.exit(__doc__)
    task, *arguments = sys.argv[1:]
    install_package("." if task == "demo" else ".[dev]")
    for command in TASKS[task]:
        run_command(command + arguments)


if __name__ == "__main__":
    main()
