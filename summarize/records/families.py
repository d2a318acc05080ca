"""Guesses a layer's family from its name, for colours and a diff's pairing, never for a figure."""

import re
from functools import lru_cache

_PATTERNS = {
    "attention": r"Attention|Attn|attention|LSTM|GRU|RNN",
    "convolution": r"Conv(?!1D)|conv",
    "norm": r"Norm|_norm",
    "linear": r"Linear|Conv1D|MLP|Mlp|linear|matmul|einsum|mm$",
    "activation": r"LU\b|LU6|Tanh|Sigmoid|Soft|Mish|[sS]wish|Activation",
    "resize": r"Pool|Upsampl|Shuffle|Flatten|Pad",
    "embedding": r"Embed",
}


@lru_cache(maxsize=1024)
def family_of(name: str, otherwise: str = "block") -> str:
    return next((key for key, pattern in _PATTERNS.items() if re.search(pattern, name)), otherwise)
