"""Running a command so that a user's mistake is one line."""

import atexit
import gc
import io
import os
import re
import sys
from collections.abc import Callable
from typing import Any

import typer


def _explain(error: Exception, program: str) -> str:
    """Anything that is not a user's mistake is a bug, and keeps its traceback."""
    if hasattr(error, "format_message"):
        command = getattr(getattr(error, "ctx", None), "command_path", program)
        return f"{error.format_message().rstrip('.')}. See: {command} --help"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."

    from moe_core import InputError

    if isinstance(error, InputError):
        return str(error)
    raise error


def _with_home(argument: str) -> str:
    """A shell leaves ~ as it is after an equals sign, and on Windows anywhere."""
    return re.sub(r"^(--[\w-]+=)?~(?=[/\\])", lambda found: (found[1] or "") + os.path.expanduser("~"), argument)


def run(program: str, purpose: str, *commands: Callable[..., Any]) -> None:
    """Parse the command line, and call the function that it names."""
    # Importing torch and transformers makes a million lasting objects. Searching those for garbage, meanwhile and again
    # at exit, would take a third of a short command's time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)

    app = typer.Typer(
        help=purpose,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for command in commands:
        app.command(command.__name__.rstrip("_"))(command)

    # A file's name need not be valid text.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")

    try:
        sys.exit(app([*map(_with_home, sys.argv[1:])] or ["--help"], prog_name=program, standalone_mode=False))
    except BrokenPipeError:
        # The reader, such as `head`, has all it wants. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        print(f"{program}: {' '.join(_explain(error, program).splitlines())}", file=sys.stderr)
        sys.exit(getattr(error, "exit_code", 1))
