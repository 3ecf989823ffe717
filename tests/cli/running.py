"""Runs `hvx` in this process."""

from click.testing import CliRunner

from hvxdsl.cli import main


def hvx(*arguments, status=0):
    result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def refusal(*arguments):
    """The one line with which a command is refused."""
    result = hvx(*arguments, status=1)
    assert result.stdout == ""
    (line,) = result.stderr.splitlines()
    return line
