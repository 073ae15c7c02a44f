"""Format commands for the platform's shell: cmd.exe on Windows, and a POSIX shell elsewhere."""

import shlex
import subprocess
import sys
from collections.abc import Iterable, Mapping

REMOVE_COMMAND = ("rmdir", "/s") if sys.platform == "win32" else ("rm", "-r")  # for a directory


def format_command(arguments: Iterable[str], environment: Mapping[str, str] | None = None) -> str:
    """Return the command line that runs `arguments` with the further variables in `environment`."""
    variables = (environment or {}).items()
    if sys.platform == "win32":
        assignments = [f'set "{name}={value}" &&' for name, value in variables]
        return " ".join([*assignments, *map(_quote_for_cmd, arguments)])
    assignments = [f"{name}={shlex.quote(value)}" for name, value in variables]
    return " ".join([*assignments, shlex.join(arguments)])


def _quote_for_cmd(argument: str) -> str:
    if not any(character in argument for character in "&|<>^()"):
        return subprocess.list2cmdline([argument])
    # list2cmdline quotes only an argument that has whitespace, so a leading space is added and removed.
    return '"' + subprocess.list2cmdline([f" {argument}"]).removeprefix('" ')
