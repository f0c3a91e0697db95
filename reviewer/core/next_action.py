"""A step that the user can take next, independent of the front end that presents it."""

from typing import Self
lazy import shlex
lazy from string.templatelib import Template, convert

_PROGRAM = "reviewer"
_SEQUENCE_OPERATOR = "&&"


class NextAction:
    """A command name with unquoted arguments, and optionally a second action to take after it.

    `str()` gives the quoted shell command, which is also its JSON form. The app maps `name` to a key.
    """

    __slots__ = ("arguments", "name", "then")

    def __init__(self, name: str, *arguments: object, then: NextAction | None = None) -> None:
        self.name = name
        self.arguments = tuple(map(str, arguments))
        self.then = then

    @classmethod
    def parse(cls, command: str) -> Self:
        """Rebuild the action whose `str()` is `command`."""
        tokens = shlex.split(command)[1:]
        for index, token in enumerate(tokens):
            if token == _SEQUENCE_OPERATOR and tokens[index + 1 : index + 2] == [_PROGRAM]:
                return cls(*tokens[:index], then=cls.parse(shlex.join(tokens[index + 1 :])))
        return cls(*tokens) if tokens else cls("")

    def __str__(self) -> str:
        command = shlex.join((_PROGRAM, self.name, *self.arguments)) if self else ""
        return f"{command} {_SEQUENCE_OPERATOR} {self.then}" if self.then else command

    def __repr__(self) -> str:
        return f"NextAction.parse({str(self)!r})"

    def __bool__(self) -> bool:
        return bool(self.name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NextAction) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))


NO_ACTION = NextAction("")


def format_advice(advice: str | Template) -> str:
    """Return `advice` as text, with each interpolated `NextAction` as a command in backticks."""
    if isinstance(advice, str):
        return advice
    parts = []
    for part in advice:
        if isinstance(part, str):
            parts.append(part)
        elif isinstance(part.value, NextAction):
            parts.append(f"`{part.value}`")
        else:
            parts.append(format(convert(part.value, part.conversion), part.format_spec))
    return "".join(parts)


def find_action(advice: str | Template) -> NextAction:
    """Return the first `NextAction` interpolated in `advice`, or `NO_ACTION`."""
    values = () if isinstance(advice, str) else advice.values
    return next((value for value in values if isinstance(value, NextAction)), NO_ACTION)
