"""A target as the command's options shape it."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import replace

from summarize.api.result import Summary
from summarize.cli.arguments import given
from summarize.loaders.load import open_target
from summarize.loaders.models.loaded import Built
from summarize.loaders.target import Target


def opened(arguments: Namespace, target: Target) -> Built | Summary:
    """The target's model, or its summary if it holds no model to run."""
    found = open_target(target, dict(arguments.arg), trust=arguments.trust)
    options = given(arguments, "checkpointing", "quantize", "lora")
    if not isinstance(found, Built):
        if options:
            raise ValueError(f"--{next(iter(options))} needs a model, and {target} holds none")
        return Summary(*found)
    if not options:
        return found
    from summarize.loaders.tuning import tuned

    return replace(found, model=tuned(found.model, **options))
