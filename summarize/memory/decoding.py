"""A step of generation: one new token, with the cache full."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from summarize.capture.inputs import positional_names
from summarize.capture.recording.caches import Cache, cache_in
from summarize.records.messages import DECODE, Term, error_with_terms
from summarize.records.unsupported import UnsupportedError


class Decoder:
    """Calls a model on successive slices of its inputs' second axis, passing its cache back in."""

    def __init__(self, model: nn.Module, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.cache: Cache | None = None
        self._model = model
        self._parameters = inspect.signature(model.forward).parameters
        self._arguments = dict(zip(positional_names(model, len(args)), args)) | kwargs
        self._positional = list(self._arguments)[: len(args)]
        if "use_cache" in self._parameters:
            self._arguments["use_cache"] = True
        tensors = {
            n: x for n, x in self._arguments.items() if isinstance(x, Tensor) and x.dim() > 1
        }
        tensors = {n: x for n, x in tensors.items() if n.startswith("decoder_")} or tensors
        self.length = next((tensor.shape[1] for tensor in tensors.values()), 0)
        if self.length < 2:
            size = Term("input_size as (batch, length)", "-i BATCHxLENGTH")
            raise error_with_terms(ValueError, DECODE, " needs a sequence; give ", size)
        self._sequences = {n: x for n, x in tensors.items() if x.shape[1] == self.length}
        self._tokens_fed = 0

    def fill(self) -> None:
        """Feed all tokens but the last.

        The last of these is fed alone, because that frees what some caches keep of the prompt.
        """
        for stop in range(max(self.length - 2, 1), self.length):
            self.advance(stop)

    def advance(self, stop: int) -> None:
        """Feed the tokens up to `stop` in one call. A mask covers the earlier tokens too."""
        slices = {
            name: tensor[:, 0 if "mask" in name else self._tokens_fed : stop]
            for name, tensor in self._sequences.items()
        }
        arguments = self._arguments | slices
        if self.cache:
            arguments[str(self.cache.argument)] = self.cache.value
        args = [arguments.pop(name) for name in self._positional]
        try:
            output = self._model(*args, **arguments)
        except RuntimeError as error:
            if self.cache is None or isinstance(error, UnsupportedError):
                raise
            raise error_with_terms(
                ValueError,
                DECODE,
                " gives the model its second axis a token at a time, and with its own "
                f"cache it failed ({error}); the input must be (batch, length, ...)",
            ) from error
        self.cache, self._tokens_fed = cache_in(output, self._model, self._arguments), stop
        if self.cache is None or self.cache.argument is None:
            raise error_with_terms(
                ValueError,
                DECODE,
                " needs a model that returns a cache and takes it back, "
                "in an argument such as `past_key_values`, `cache` or `state`",
            )
        encoded = getattr(output, "encoder_last_hidden_state", None)
        if encoded is not None and "encoder_outputs" in self._parameters:
            self._arguments["encoder_outputs"] = (encoded,)
