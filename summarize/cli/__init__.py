"""The `summarize` command. Results go to stdout, and all else to stderr."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from summarize.cli.arguments import parse
from summarize.cli.output import error_text, say


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command. Return 0, or 1 if a check that was asked for fails, or 2 after an error."""
    arguments = parse(sys.argv[1:] if argv is None else argv)
    from summarize.cli.commands import run  # only now, so that --help is instant

    try:
        return 0 if run(arguments) else 1
    except KeyboardInterrupt:
        return 130
    except (Exception, SystemExit) as error:
        if arguments.traceback:
            raise
        say(f"summarize: {error_text(error)}", sys.stderr)
        return 2
