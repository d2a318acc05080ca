"""Inputs whose values describe other inputs: grids, sizes, masks and the tokens of media."""

from __future__ import annotations

import re
from collections.abc import Mapping
from math import isqrt, prod
from typing import Any

import torch
from torch import Tensor

from summarize.engine.tensors.meta import Shape
from summarize.loaders.inputs.interface import Declared, Medium, medium_of
from summarize.loaders.inputs.shapes import FEWEST_PATCHES, GRIDS, patch_size

Shapes = Mapping[str, Shape]
Counts = Mapping[Medium, int]  # of the tokens that stand for each medium, in one example

_MEDIA_IN_NAMES: dict[Medium, str] = {
    "video": "video",
    "image": "image|pixel|patch|grid|spatial|aspect_ratio|target_sizes|merge_sizes",
    "audio": "audio|feature|input_values|padding_mask",
}
_ESSENTIAL = (
    *GRIDS,
    "_sizes",
    "aspect_ratio_ids",
    "aspect_ratio_mask",
    "mm_token_type_ids",
    "position_mask",
    "features_mask",
    "feature_attention_mask",
    "img_ids",
    "txt_ids",
)
_TOKEN_TYPES: dict[Medium, int] = {"image": 1, "video": 2, "audio": 3}


def is_essential(name: str) -> bool:
    """Whether a model that takes it is unlikely to do without, if it has something to describe."""
    return name.endswith(_ESSENTIAL)


def text_with(shape: Shape, counts: Counts, declared: Declared) -> Tensor:
    """Token ids, with a run of its own token for each medium."""
    ids = torch.full(shape, declared.plain_token)
    for medium, places in _places(counts).items():
        ids[..., places] = declared.token_for(medium) or declared.plain_token
    return ids


def _places(counts: Counts) -> dict[Medium, slice]:
    places, start = {}, 1
    for medium, count in counts.items():
        places[medium], start = slice(start, start + count), start + count + 1
    return places


def room_for(counts: Counts) -> int:
    """The shortest text that holds them, with a plain token around each run."""
    return sum(counts.values()) + len(counts) + 1


def values_for(name: str, shapes: Shapes, counts: Counts, declared: Declared) -> list[Any] | None:
    """Likeliest first. None if it is not an input of this kind."""
    text = shapes.get("input_ids")
    if name.endswith(("mm_token_type_ids", "position_mask")):
        if not (text and counts):
            return []
        types = torch.zeros(text, dtype=torch.long)
        for medium, places in _places(counts).items():
            types[..., places] = _TOKEN_TYPES[medium]
        return [types]
    if name in ("img_ids", "txt_ids"):
        tokens = shapes.get("hidden_states" if name == "img_ids" else "encoder_hidden_states", ())
        axes = len(declared.setting("axes_dims_rope") or "thw")
        return [torch.zeros(count, axes) for count in tokens[1:2]]
    if name == "added_cond_kwargs":
        return _added_conditions(next(iter(shapes.values()))[0], declared)
    if name == "use_cache":
        return [False]
    if name.endswith("cutoffs"):
        return [torch.full((s[0], 1), s[-1]) for key, s in shapes.items() if name.startswith(key)]
    if name == "bbox":
        return [torch.zeros(*text, corners, dtype=torch.long) for corners in (4, 8) if text]
    if not (is_essential(name) or re.search("mask|lengths|padding", name)):
        return None
    about = next((m for m, words in _MEDIA_IN_NAMES.items() if re.search(words, name)), None)
    subject = _subject(name, about, shapes)
    if subject is None:
        return []
    is_a_list_of_patches = about in ("image", "video") and subject[0] >= FEWEST_PATCHES
    batch = text[0] if text else 1 if is_a_list_of_patches else subject[0]
    if re.search("mask|padding", name):
        return _masks(subject, text, about)
    if "lengths" in name:
        return [torch.full((batch,), length) for length in (subject[-1], subject[1])]
    return _geometry(name, subject, batch, declared)


def _subject(name: str, about: Medium | None, shapes: Shapes) -> Shape | None:
    """The input that this one describes: by its name, by its medium, or else the first."""
    stem = re.sub(r"_(attention_|observed_)?(masks?|padding|lengths)$", "", name)
    stem = {"encoder": "encoder_hidden_states", "attention_mask": "input_ids"}.get(stem, stem)
    named = [key for key in shapes if key.startswith(stem)]
    alike = [key for key in shapes if medium_of(key) == about]
    others = [] if (about and "input_ids" in shapes) or about == "video" else list(shapes)
    return next((shapes[key] for key in named + alike + others), None)


def _masks(shape: Shape, text: Shape | None, medium: Medium | None) -> list[Tensor]:
    """Over the positions of a sequence, or over the pixels of a picture."""
    layouts = [shape[:2], (shape[0], shape[-1]), (*shape[:-3], *shape[-2:]), shape[:3], shape]
    if len(shape) > 3:
        layouts.insert(0, layouts.pop(2))
        layouts[1:1] = [(*text, shape[1])] if text else []  # which tokens see which picture
    elif medium == "audio" and shape[-1] > shape[:2][-1]:
        layouts.insert(0, layouts.pop(1))
    dtypes = (torch.long, torch.bool)
    masks = [torch.ones(some, dtype=d) for some in dict.fromkeys(layouts) for d in dtypes]
    return masks + [torch.ones(shape)] * (len(shape) > 3)  # a segmentation, drawn as a picture


def _geometry(name: str, pixels: Shape, batch: int, declared: Declared) -> list[Tensor]:
    def each(*values: int) -> Tensor:
        return torch.tensor([values] * batch)

    if name == "aspect_ratio_ids":
        return [torch.ones(pixels[:2], dtype=torch.long)]
    if name.endswith("merge_sizes"):
        return [torch.full((batch,), merging) for merging in (2, 1)]
    if name.startswith("image_sizes"):
        return [each(*pixels[-2:])]
    channels, patch = declared.setting("num_channels", "image") or 3, patch_size(declared)
    patches = [pixels[0] // batch, pixels[1], prod(pixels) // batch // channels // patch**2]
    count = next((count for count in patches if count > 2 * channels), 1)
    height = next(side for side in range(isqrt(count), 0, -1) if count % side == 0)
    if name.endswith("position_ids"):
        places = torch.cartesian_prod(torch.arange(height), torch.arange(count // height))
        return [places.flip(-1).repeat(batch, 1, 1)]
    return [each(*[1] * name.endswith("thw"), height, count // height)]


def _added_conditions(batch: int, declared: Declared) -> list[dict[str, Tensor]]:
    """The pooled text and the picture's six sizes, as Stable Diffusion XL takes them."""
    both = declared.setting("projection_class_embeddings_input_dim")
    size = declared.setting("addition_time_embed_dim")
    if not (both and size):
        return [{"resolution": torch.ones(batch, 2), "aspect_ratio": torch.ones(batch, 1)}]
    return [{"text_embeds": torch.ones(batch, both - 6 * size), "time_ids": torch.ones(batch, 6)}]
