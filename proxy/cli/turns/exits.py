"""The exit statuses of the `turns` commands."""

from enum import IntEnum

import click

from proxy.cli.turns.terminal import one_line


class Exit(IntEnum):
    NO_ANSWER = 1
    BAD_INPUT = 2
    NOT_FOUND = 3
    NOT_ALLOWED = 4
    UNAVAILABLE = 5
    INTERRUPTED = 130


class CommandError(click.ClickException):
    def __init__(self, status: Exit, message: str, code: str = "") -> None:
        super().__init__(one_line(message))
        self.exit_code = status  # type: ignore[misc]
        # The API's own code, if it gave one.
        self.code = code
