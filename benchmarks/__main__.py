"""`python -m benchmarks [NAME…]`: print each result with its baseline and target.

With no NAME, run every speed benchmark. `sim` runs every simulation; `bench_import` or `import` runs one
module. The exit status is 1 if a target is missed.
"""

import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

module_names = sorted(
    path.stem for path in Path(__file__).parent.glob("*.py") if path.stem.startswith(("bench_", "sim_"))
)
requested_names = sys.argv[1:] or ["bench"]
selected_names = [
    name
    for name in module_names
    if any(selector in (name, *name.split("_", 1)) for selector in requested_names)
]
if not selected_names:
    sys.exit(f"No benchmark matches {requested_names}. Choose from: bench, sim, {', '.join(module_names)}")

os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # installed programs run from cached bytecode
if len(selected_names) > 1:
    # One process per module: a child inherits its parent's peak memory, which an earlier module may raise.
    sys.exit(max([subprocess.call([sys.executable, "-m", "benchmarks", name]) for name in selected_names]))

print(f"\n{selected_names[0]}", flush=True)
has_missed_target = False
with TemporaryDirectory() as temp_directory:
    for result in import_module(f"benchmarks.{selected_names[0]}").run_benchmark(Path(temp_directory)):
        has_missed_target |= not result.is_target_met
        columns = filter(None, (result.measured, result.baseline, result.result, f"target {result.target}"))
        print(
            f"  {'met   ' if result.is_target_met else 'MISSED'} {result.name}: {' | '.join(columns)}",
            flush=True,
        )
sys.exit(int(has_missed_target))
