"""The schema of the rubric's `[desk]` table, and the key bindings of the labelling screen."""

from collections.abc import Iterable

from msgspec import Struct

from reviewer.core.criterion import Criterion, normalize_value
from reviewer.core.errors import ReviewerError, make_unknown_name_error

# Action name -> (space-separated default keys, help text).
LABELLING_ACTIONS = {
    "undo": ("u", "Undo the last answer or skip"),
    "skip": ("s", "Skip this trace, with a reason"),
    "comment": ("c", "Comment on this criterion"),
    "comment_last": ("C", "Comment on the answer just given"),
    "unsure": ("!", "Mark this answer as unsure"),
    "tag": ("t", "Tag the kind of failure"),
    "mark_step": ("m", "Mark the current step as where it went wrong"),
    "next_criterion": ("tab", "Next criterion"),
    "previous_criterion": ("shift+tab", "Previous criterion"),
    "guidance": ("g", "Read the whole rubric"),
    "back": ("left h", "Back to an earlier trace"),
    "forward": ("right l", "Forward again"),
    "history": ("b", "Choose among your earlier traces"),
    "resume": ("enter", "Go to the next pending trace"),
    "down": ("down j", "Scroll down"),
    "up": ("up k", "Scroll up"),
    "page_down": ("space pagedown", "Page down"),
    "page_up": ("pageup", "Page up"),
    "top": ("home", "To the start"),
    "bottom": ("end", "To the end"),
    "next_step": ("]", "Next step"),
    "previous_step": ("[", "Previous step"),
    "to_answer": ("a", "To the answer"),
    "fold": ("o", "Open or fold the current step"),
    "fold_all": ("O", "Open or fold every step"),
    "find": ("/", "Find in the trace"),
    "next_match": ("n", "Next match"),
    "previous_match": ("N", "Previous match"),
    "diff": ("d", "Show the words in which a pair differs"),
    "theme": ("T", "Light or dark"),
    "help": ("?", "List the keys"),
    "quit": ("q", "Quit; every answer is saved already"),
}
_NAMED_KEYS = (
    "tab", "enter", "space", "backspace", "delete", "insert", "escape", "home", "end", "pageup", "pagedown",
    "left", "right", "up", "down", *(f"f{number}" for number in range(1, 13)),
)  # fmt: skip

_DIGIT_KEYS = "1234567890"
_FALLBACK_VALUE_KEYS = "xzvwyrefip"  # x is first so that it selects 10 on a scale from 0 to 10


class PracticeCase(Struct, frozen=True, omit_defaults=True):
    """A trace, with expected answers by criterion name, that raters label before their queue."""

    trace: str
    answers: dict[str, str]
    reason: str = ""


class LabellingSettings(Struct, frozen=True, omit_defaults=True):
    """The rubric's `[desk]` table: tags, key overrides and practice traces."""

    tags: tuple[str, ...] = ()
    keys: dict[str, tuple[str, ...]] = {}  # action name or scale value -> keys
    practice: tuple[PracticeCase, ...] = ()

    def __post_init__(self) -> None:
        name_by_key: dict[str, str] = {}
        for name, keys in self.keys.items():
            for key in keys:
                _validate_key(key, name)
                if name_by_key.setdefault(key, name) != name:
                    raise ReviewerError(
                        f"keys: {key!r} is bound to both {name_by_key[key]} and {name}.", "Change one."
                    )

    def get_action_keys(self, action: str) -> tuple[str, ...]:
        """Return the keys configured for `action`, or else its default keys that are not rebound."""
        if action in self.keys:
            return self.keys[action]
        rebound_keys = {key for keys in self.keys.values() for key in keys}
        return tuple(key for key in LABELLING_ACTIONS[action][0].split() if key not in rebound_keys)


def _validate_key(key: str, binding_name: str) -> None:
    base_key = key.removeprefix("ctrl+").removeprefix("shift+")
    if key.isdecimal():
        raise ReviewerError(
            f"keys.{binding_name}: digits are reserved for answers, got {key!r}.",
            "Choose a letter or a symbol.",
        )
    if len(base_key) != 1 and base_key not in _NAMED_KEYS:
        raise make_unknown_name_error(
            "key", key, ("a letter or symbol", "ctrl+LETTER", *_NAMED_KEYS)
        ).prepend_location(f"keys.{binding_name}")


class Keymap:
    """The resolved key bindings for actions and for the values of each criterion."""

    def __init__(self, settings: LabellingSettings, criteria: Iterable[Criterion] = ()) -> None:
        scales = {criterion.name: criterion.values for criterion in criteria}
        names = [*LABELLING_ACTIONS, *dict.fromkeys(value for values in scales.values() for value in values)]
        for name in settings.keys:
            if name not in names:
                raise make_unknown_name_error("action or value", name, names).prepend_location("desk.keys")
        self.keys_by_action = {action: settings.get_action_keys(action) for action in LABELLING_ACTIONS}
        self.action_by_key = {key: action for action, keys in self.keys_by_action.items() for key in keys}
        value_by_key = {
            key: name for name, keys in settings.keys.items() if name not in LABELLING_ACTIONS for key in keys
        }
        unbound_keys = [
            key for key in _FALLBACK_VALUE_KEYS if key not in self.action_by_key and key not in value_by_key
        ]
        self.value_bindings = {
            name: {key: value for key, value in value_by_key.items() if value in values}
            | assign_value_keys(values, unbound_keys)
            for name, values in scales.items()
        }

    def get_action_key(self, action: str) -> str:
        """Return the first key bound to `action`, or an empty string."""
        return next(iter(self.keys_by_action[action]), "")

    def get_value_key(self, criterion_name: str, value: str) -> str:
        """Return the first key bound to `value`, or an empty string."""
        bindings = self.value_bindings[criterion_name]
        return next((key for key, bound_value in bindings.items() if bound_value == value), "")


def assign_value_keys(values: tuple[str, ...], fallback_keys: list[str]) -> dict[str, str]:
    """Map keys to `values`. A digit selects its own value on a numeric scale, otherwise that position.

    Return an empty mapping if the digits and `fallback_keys` cannot cover all values.
    """
    if len(values) > len(_DIGIT_KEYS) + len(fallback_keys):
        return {}
    value_by_digit = {
        digit: value
        for value in values
        for digit in _DIGIT_KEYS
        if normalize_value(value) == normalize_value(digit)
    }
    if not all(map(_is_number, values)) or value_by_digit.keys() <= {"0"}:
        return dict(zip([*_DIGIT_KEYS, *fallback_keys], values, strict=False))
    keys, fallback_keys = value_by_digit, list(fallback_keys)
    for value in values:
        if normalize_value(value) == normalize_value(10) and "0" not in keys:
            keys["0"] = value
        elif normalize_value(value) == normalize_value(-1):
            keys["-"] = value
        elif value not in keys.values() and fallback_keys:
            keys[fallback_keys.pop(0)] = value
    return keys if len(keys) == len(values) else {}


def _is_number(value: str) -> bool:
    return normalize_value(value).lstrip("-").replace(".", "", 1).isdecimal()
