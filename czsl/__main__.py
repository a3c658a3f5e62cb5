"""The `czsl` program: `czsl COMMAND ...` runs the module of that name."""

import os
import runpy
import sys

from czsl import __version__
from czsl.cli import COMMANDS
from czsl.utils.errors import did_you_mean

USAGE = "\n".join(
    [
        "usage: czsl COMMAND [KEY=VALUE ...]\n\ncommands:",
        *(f"  {name:10}{summary}" for name, summary in COMMANDS.items()),
        "\n`czsl COMMAND --help` lists a command's keys. Try: czsl train +experiment=ade_demo",
    ]
)


def main() -> None:
    """Runs the command that `sys.argv` names, or prints the list of commands."""
    command, *arguments = sys.argv[1:] or [""]
    if command in ("-h", "--help", "help"):
        print(USAGE)
    elif command == "--version":
        print(f"czsl {__version__}")
    elif command in COMMANDS:
        if not sys.flags.safe_path and sys.path[0] != os.getcwd():
            sys.path.insert(0, os.getcwd())  # as `python -m` does, so that a user's own modules are found
        sys.argv[1:] = arguments
        runpy.run_module(f"czsl.{command}", run_name="__main__", alter_sys=True)
    elif not command or command.startswith("-") or "=" in command:
        sys.exit(f"Error: Name a command first.\n\n{USAGE}")
    else:
        hint = did_you_mean(command, COMMANDS) or f" Choose from: {', '.join(COMMANDS)}."
        sys.exit(f"Error: There is no command called '{command}'.{hint}")


if __name__ == "__main__":
    main()
