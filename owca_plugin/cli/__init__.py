"""The `owca` command. Anything heavier than click is imported by the command that needs it."""

from __future__ import annotations

import logging
import re
import signal
import sys

import click

from owca_plugin.cli import (
    cache,
    embed,
    forget,
    group,
    identify,
    providers,
    select,
    serve,
    studies,
    watch,
)
from owca_plugin.errors import BudgetSpent, OwcaError, UsageError
from owca_plugin.inputs.pictures import limits

FAILED, WRONG_USAGE, BUDGET_SPENT, INTERRUPTED = 1, 2, 3, 130
_PASSWORD = re.compile(r"(?<=\w:/)(/?[^\s:/]*:)\S*(?=@)|(password=)[^&\s)]*")
"""click repeats a misplaced argument, which may be the address of a database."""


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="owca")
def owca() -> None:
    """Thin out, sort and identify faces with as few paid calls as possible."""


for module in (select, group, identify, watch, embed, studies, serve, providers, cache, forget):
    for command in module.COMMANDS:
        owca.add_command(command)


class _Messages(logging.Handler):
    """Shows each of the library's warnings once, unless it tells of something that recurs."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._shown: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if getattr(record, "may_repeat", False):
            _say(message)
        elif message not in self._shown:
            self._shown.add(message)
            _say(message)


def main(arguments: list[str] | None = None) -> int:
    limits.may_raise_pillows_limit = True  # the command is its own host
    logger, messages = logging.getLogger("owca_plugin"), _Messages()
    logger.addHandler(messages)
    on_ctrl_c = signal.signal(signal.SIGINT, _interrupt)
    try:
        return owca.main(arguments, "owca", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return WRONG_USAGE
    except click.ClickException as error:
        _say(error.format_message())
        return error.exit_code
    except click.Abort:
        _say("interrupted; the same command carries on from the answers that were saved")
        return INTERRUPTED
    except BudgetSpent as error:
        _say(f"{error}; the same command carries on, and pays only for what is missing")
        return BUDGET_SPENT
    except (OwcaError, OSError) as error:
        _say(str(error))
        return WRONG_USAGE if isinstance(error, UsageError) else FAILED
    finally:
        logger.removeHandler(messages)
        signal.signal(signal.SIGINT, on_ctrl_c)


def _interrupt(number: int, frame: object) -> None:
    """Calls in flight are paid for, so the first Ctrl-C waits to save their answers."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    _say("finishing what is in flight; Ctrl-C again stops at once")
    raise KeyboardInterrupt


def _say(message: str) -> None:
    from owca_plugin.cli.terminal import printable, with_flags

    message = _PASSWORD.sub(r"\1\2...", message)
    print(f"owca: {printable(' '.join(with_flags(message, owca).split()))}", file=sys.stderr)
