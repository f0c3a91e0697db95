"""The interface that each provider in `PROVIDERS` implements."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Protocol

from reviewer.config.judge_settings import JudgeSettings, load_judge_class
from reviewer.core.criterion import Criterion
from reviewer.core.verdict import JudgeFileRecord, JudgeVersion, Verdict
from reviewer.judges.requests import JudgeJob
lazy from reviewer.judges.data_files import DataFileTracker


class Judge[SettingsT: JudgeSettings](Protocol):
    """The behavior of one provider. Subclass it for the defaults, or `ModelJudge` for a language model.

    Construction and fingerprinting must be fast and run no user code. Slow set-up belongs in `load`.
    """

    settings_class: ClassVar[type[JudgeSettings]]
    is_deterministic: ClassVar[bool] = False  # the same trace always gets the same verdict
    runs_project_code: ClassVar[bool] = False  # `load` imports the user's code, which may call a paid API

    settings: SettingsT
    directory: Path  # contains rubric.toml
    file_records: Sequence[JudgeFileRecord] | None = None  # those of the project; None for an exported judge

    def __init__(self, settings: SettingsT, directory: Path = Path()) -> None:
        self.settings = settings
        self.directory = directory

    @property
    def concurrency(self) -> int | None:
        """The default number of concurrent jobs, or None if jobs must run one at a time."""
        return None

    @property
    def data_files(self) -> DataFileTracker | None:
        """The tracker of the files that its code opens, or None if it runs no project code."""
        return None

    @abstractmethod
    def get_fingerprint_inputs(self, criterion: Criterion, show: tuple[str, ...]) -> dict[str, object]:
        """Return everything but the scale that affects a verdict. It is exported: omit endpoints and keys."""

    def validate_criteria(self, criteria: Mapping[str, Criterion]) -> None:
        """Raise ReviewerError if the settings do not fit the rubric's `criteria`."""
        return

    def iter_visibility_warnings(self, show: tuple[str, ...]) -> Iterator[str]:
        """Yield a warning for each input of the judge that raters cannot see."""
        yield from ()

    def read_source_files(self) -> dict[str, str]:
        """Read the text files that define the judge, keyed by their path within `directory`."""
        return {}

    def infer_file_records(self, versions: Sequence[JudgeVersion]) -> list[JudgeFileRecord]:
        """Infer the files that were read by `versions`, which have the present code and recorded none."""
        return []

    def read_export_files(self) -> dict[str, str]:
        """Read all that an exported judge needs. Raises ReviewerError if a file cannot be exported."""
        return self.read_source_files()

    def load(self) -> None:
        """Prepare for `evaluate`. A runner calls this once, outside its event loop."""
        return

    async def evaluate(self, job: JudgeJob) -> Verdict:
        """Compute the verdict. Not called for a model or a panel, whose calls the runner makes."""
        raise TypeError(f"{type(self).__name__} does not implement evaluate")

    def check_setup(self, criteria: Mapping[str, Criterion]) -> str:
        """Return the message for `doctor`, or raise ReviewerError. It must run no project code."""
        return "Its settings are valid."


def create_judge(settings: JudgeSettings, directory: Path = Path()) -> Judge[Any]:
    """Instantiate the `Judge` class that is registered for `settings.provider`."""
    judge_class: type[Judge[Any]] = load_judge_class(settings.provider)
    return judge_class(settings, directory)
