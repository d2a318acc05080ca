"""A language model with tied weights, and what it takes to train it. No dtype has to be given."""

import torch
from torch import nn

from summarize import max_batch, summary, training_memory


class LanguageModel(nn.Module):
    def __init__(self, words=32_000, width=512, layers=6, longest=1024):
        super().__init__()
        self.embed = nn.Embedding(words, width)
        self.positions = nn.Parameter(torch.zeros(longest, width))
        layer = nn.TransformerEncoderLayer(width, 8, 4 * width, batch_first=True, norm_first=True)
        self.encoder = nn.TransformerEncoder(layer, layers, enable_nested_tensor=False)
        self.head = nn.Linear(width, words, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, tokens):
        length = tokens.shape[1]
        mask = nn.Transformer.generate_square_subsequent_mask(length)
        x = self.embed(tokens) + self.positions[:length]
        return self.head(self.encoder(x, mask, is_causal=True))


if __name__ == "__main__":
    with torch.device("meta"):  # no weights are ever allocated
        model = LanguageModel().eval()
    summary(model, (1, 256))
    print()
    training_memory(model, (8, 256))
    print("\nLargest batch in 8 GiB:", max_batch(model, (1, 256), budget="8GiB"))
