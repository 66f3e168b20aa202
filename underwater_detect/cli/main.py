"""The entry point. Exit status: 0 success, 2 invalid input or usage, 1 any other failure."""

import logging
import sys

import typer
from pydantic import ValidationError

from underwater_detect.cli import (
    ablate,
    demo,
    evaluate,
    explain,
    export,
    reconstruct,
    run,
    slam,
    train,
)
from underwater_detect.cli.console import ConsoleLogHandler, print_message
from underwater_detect.core.errors import InputError, StoppedError, format_validation_error
from underwater_detect.core.memory import translate_memory_errors

INTERRUPTED_EXIT_STATUS = 130  # typer's exit status after Ctrl-C

app = typer.Typer(
    help="Detect seabed life in underwater footage, and mask dynamic objects for SLAM.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in (demo, run, evaluate, slam, reconstruct, train, export, explain, ablate):
    app.command()(getattr(module, module.__name__.rpartition(".")[2]))


def main(arguments: list[str] | None = None) -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    log = logging.getLogger("underwater_detect")
    log.handlers, log.propagate = [ConsoleLogHandler()], False
    log.setLevel(logging.INFO)
    try:
        with translate_memory_errors():
            app(arguments, prog_name="underwater-detect")
    except (InputError, ValidationError) as error:
        reason = format_validation_error(error) if isinstance(error, ValidationError) else error
        print_message(f"Error: {reason}")
        sys.exit(2)
    except (OSError, StoppedError) as error:
        print_message(f"Error: {error}")
        sys.exit(1)
    except SystemExit as system_exit:
        sys.exit(1 if system_exit.code == INTERRUPTED_EXIT_STATUS else system_exit.code)
