"""Benchmark every command and dashboard screen as traces, raters, judges and trace length grow.

Times are CPU seconds of the whole process. bench_labelling.py measures key latency on the labelling screen.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import REVIEWER_EXECUTABLE, BenchmarkResult
from benchmarks.projects import RUBRIC, GoldSetSpec, write_synthetic_gold_set
from benchmarks.pty_runner import ProcessMeasurement, measure_in_pty

GOLD_SET_SPECS = {
    "100": GoldSetSpec(100, labelled_fraction=0.6),
    "10,000": GoldSetSpec(10_000),
    "100,000": GoldSetSpec(100_000),
    "crowd": GoldSetSpec(10_000, rater_count=30, judge_count=20),
    "agent runs": GoldSetSpec(1000, tool_calls_per_trace=15, words_per_message=100),
    "1 MB": GoldSetSpec(80, labelled_fraction=0.6, tool_calls_per_trace=80, words_per_message=2000),
}
# Maximum ratio of CPU time or memory by (larger, smaller) spec. The larger has 10 times the traces, or 10
# times the raters and 20 times the judges.
MAX_GROWTH_RATIOS = {("100,000", "10,000"): 12, ("crowd", "10,000"): 20}
MAX_WAIT_SECONDS = 1.0
TASK_COUNT = 100
KEYS_BY_SCREEN = {
    "home": "",
    "label": "l",
    "adjudicate": "a",
    "report, raters, judge": "r r escape enter",
    "probes, flips": "p down enter f",
    "timeline": "t",
    "signals": "g",
    "failures": "f",
    "scorecard": "o",
    "compare": "c",
}
LOAD_JUDGE_SCRIPT = """
import json, reviewer
judge = reviewer.load_judge("judge")
with open("../gold/traces.jsonl", encoding="utf-8") as lines:
    judge.pass_rate(judge.judge_many(map(json.loads, lines)))
"""
LABEL_PACK_SCRIPT = """
from pathlib import Path
from reviewer.store.pack_file import PackFile
from reviewer.features.labelling.session import start_session
from reviewer.features.labelling.packs import PackQueue
pack = PackFile(Path("newcomer.pack"))
session = start_session(PackQueue(pack), pack.db)
with pack.db.open_transaction():
    for _ in pack.header.slots:
        session.answer("pass", 5.0)
        session.advance()
"""
SCRIPTS = {"load_judge": LOAD_JUDGE_SCRIPT, "label the pack": LABEL_PACK_SCRIPT}
STEPS = (
    "init --from ../gold",
    "status",
    "doctor",
    "judge rules --all",
    "report",
    "report --detail --html report.html",
    "kappa ../sheet.csv --raters ana,ben --judge judge",
    "perturb judge0",
    "perturb rules",
    "drift rules --accept",
    "drift rules",
    "drift rules --against judge0",
    "check judge0",
    "signals",
    "scorecard v2 --judge judge0",
    "compare v1 v2 --judge judge0",
    "tune judge0",
    "export rubric --judge rules --allow-untrusted",
    "python: load_judge",
    *(f"app: {screen}" for screen in KEYS_BY_SCREEN),
    "export tasks -o failures.jsonl",
    "export traces -o traces.jsonl",
    "export labels -o labels.csv",
    "export verdicts -o verdicts.csv",
    "export gold -o ../exported",
    "check judge0 --gold ../exported",
    "sample SAMPLE_SIZE --raters rater0,rater1,rater2",
    "assign newcomer",
    "pack newcomer -o newcomer.pack",
    "python: label the pack",
    "merge newcomer.pack",
    "run --system v3 --function agent:answer",
    "reword correct --relabel",
)


def run_benchmark(temp_directory: Path) -> Iterator[BenchmarkResult]:
    measurements_by_spec = {
        name: dict(_measure_steps(temp_directory / str(index), spec))
        for index, (name, spec) in enumerate(GOLD_SET_SPECS.items())
    }
    for step in measurements_by_spec["100"]:
        yield _report_growth(
            step,
            {name: measurements_by_step[step] for name, measurements_by_step in measurements_by_spec.items()},
        )
    for name, measurements_by_step in measurements_by_spec.items():
        yield _report_max_wait(
            f"{name}: longest write lock wait",
            {step: measurement.max_lock_wait_seconds for step, measurement in measurements_by_step.items()},
        )
        yield _report_max_wait(
            f"{name}: longest gap in output",
            {
                step: measurement.max_output_gap_seconds
                for step, measurement in measurements_by_step.items()
                if not step.startswith("python")
            },
        )


def _report_growth(step: str, measurements_by_spec: dict[str, ProcessMeasurement]) -> BenchmarkResult:
    """Return the growth in CPU time or peak memory, whichever is larger, against `MAX_GROWTH_RATIOS`."""
    ratios = {
        f"{large} / {small}": (
            max(
                measurements_by_spec[large].cpu_seconds / measurements_by_spec[small].cpu_seconds,
                measurements_by_spec[large].peak_memory_megabytes
                / measurements_by_spec[small].peak_memory_megabytes,
            ),
            limit,
        )
        for (large, small), limit in MAX_GROWTH_RATIOS.items()
    }
    peak_megabytes = max(measurement.peak_memory_megabytes for measurement in measurements_by_spec.values())
    return BenchmarkResult(
        step,
        ", ".join(
            f"{name}: {measurement.cpu_seconds:.2f} s" for name, measurement in measurements_by_spec.items()
        ),
        f"at most {peak_megabytes:.0f} MB",
        ", ".join(f"{name}: {ratio:.1f}x" for name, (ratio, _) in ratios.items()),
        ", ".join(f"<= {limit}x" for _, limit in ratios.values()),
        all(ratio <= limit for ratio, limit in ratios.values()),
    )


def _report_max_wait(name: str, seconds_by_step: dict[str, float]) -> BenchmarkResult:
    slowest_step = max(seconds_by_step, key=seconds_by_step.__getitem__)
    is_target_met = seconds_by_step[slowest_step] < MAX_WAIT_SECONDS
    return BenchmarkResult(
        name,
        f"{seconds_by_step[slowest_step]:.2f} s",
        f"in {slowest_step}",
        "",
        f"< {MAX_WAIT_SECONDS:g} s",
        is_target_met,
    )


def _measure_steps(temp_directory: Path, spec: GoldSetSpec) -> Iterator[tuple[str, ProcessMeasurement]]:
    """Run `STEPS` in order on a project generated from `spec`; yield each step with its measurement."""
    project_directory = _write_input_files(temp_directory, spec)
    for step in STEPS:
        if step.startswith("reword"):
            (project_directory / "rubric.toml").write_text(
                RUBRIC.replace("right?", "correct?"), encoding="utf-8"
            )
        yield step, measure_in_pty(_build_command(step, spec), project_directory)


def _build_command(step: str, spec: GoldSetSpec) -> list[str]:
    kind, _, name = step.partition(": ")
    if kind == "app":
        return [sys.executable, str(Path(__file__).with_name("screens.py")), *KEYS_BY_SCREEN[name].split()]
    if kind == "python":
        return [sys.executable, "-c", SCRIPTS[name]]
    return [REVIEWER_EXECUTABLE, *step.replace("SAMPLE_SIZE", str(spec.trace_count // 10)).split()]


def _write_input_files(temp_directory: Path, spec: GoldSetSpec) -> Path:
    """Write the gold set and the other files that `STEPS` read; return the project directory."""
    write_synthetic_gold_set(temp_directory / "gold", spec)
    project_directory = temp_directory / "project"
    project_directory.mkdir()
    rows = (
        f"{index},{index % 3 > 0},{index % 3 > 0 or index % 20 == 0},{index % 3 > 0 < index % 11}"
        for index in range(spec.trace_count)
    )
    tasks = (json.dumps({"id": f"task{index}", "input": f"Order {index}"}) for index in range(TASK_COUNT))
    text_by_path = {
        temp_directory / "sheet.csv": "id,ana,ben,judge\n" + "\n".join(rows),
        project_directory / "rubric.toml": RUBRIC,
        project_directory / "tasks.jsonl": "\n".join(tasks),
        project_directory / "agent.py": "def answer(request):\n    return request['input']\n",
    }
    for path, text in text_by_path.items():
        path.write_text(text, encoding="utf-8")
    return project_directory
