"""How the command words an error."""

from __future__ import annotations

from summarize.records.messages import message_of


def message_for(error: BaseException) -> str:
    """One text for the user, without a traceback. It names flags where Python has arguments."""
    if isinstance(error, SystemExit):
        return f"the model's code called sys.exit({error.code!r})"
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror.lower()}"
    if isinstance(error, (ValueError, TypeError, RuntimeError, ImportError, OSError)):
        return message_of(error).on_command()
    return f"{type(error).__name__}: {error} (--traceback shows where)"
