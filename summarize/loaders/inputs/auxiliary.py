"""Inputs whose values must agree with other inputs: masks, lengths, patch grids and placeholders.

A shape is not enough for these auxiliary inputs, so they are made as real tensors.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from math import isqrt, prod

import torch
from torch import Tensor

from summarize.engine.tensors.meta import Shape
from summarize.loaders.inputs.interface import Modality, ModelInterface, modality_of
from summarize.loaders.inputs.shapes import MIN_PATCHES, PATCH_GRID_NAMES, patch_size

Shapes = Mapping[str, Shape]
# How many tokens of one example's text stand for its image, its video and its audio.
Placeholders = Mapping[Modality, int]

_MODALITY_WORDS: dict[Modality, str] = {
    "video": "video",
    "image": "image|pixel|patch|grid|spatial|aspect_ratio|target_sizes|merge_sizes",
    "audio": "audio|feature|input_values|padding_mask",
}
_USUALLY_NEEDED = (
    *PATCH_GRID_NAMES,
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
_TOKEN_TYPES: dict[Modality, int] = {"image": 1, "video": 2, "audio": 3}


def is_usually_needed(name: str) -> bool:
    """Whether a model is likely to fail without this auxiliary input, though it has a default."""
    return name.endswith(_USUALLY_NEEDED)


def token_ids(shape: Shape, placeholders: Placeholders, interface: ModelInterface) -> Tensor:
    """`input_ids` that hold a run of placeholder tokens for each modality."""
    ids = torch.full(shape, interface.ordinary_token)
    for modality, positions in _positions(placeholders).items():
        ids[..., positions] = interface.placeholder_token(modality) or interface.ordinary_token
    return ids


def min_text_length(placeholders: Placeholders) -> int:
    """The shortest text that holds the placeholders, with an ordinary token around each run."""
    return sum(placeholders.values()) + len(placeholders) + 1


def _positions(placeholders: Placeholders) -> dict[Modality, slice]:
    positions, start = {}, 1
    for modality, count in placeholders.items():
        positions[modality] = slice(start, start + count)
        start += count + 1
    return positions


def likely_values(
    name: str, shapes: Shapes, placeholders: Placeholders, interface: ModelInterface
) -> Sequence[object] | None:
    """The values to try for the argument `name`, beside inputs of these shapes, likeliest first.

    Returns None if the argument is not auxiliary, and no values if it has no input to describe.
    """
    text = shapes.get("input_ids")
    if name.endswith(("mm_token_type_ids", "position_mask")):
        if not (text and placeholders):
            return []
        types = torch.zeros(text, dtype=torch.long)
        for modality, positions in _positions(placeholders).items():
            types[..., positions] = _TOKEN_TYPES[modality]
        return [types]
    if name in ("img_ids", "txt_ids"):
        states = shapes.get("hidden_states" if name == "img_ids" else "encoder_hidden_states", ())
        rope_axes = interface.setting("axes_dims_rope") or ("time", "height", "width")
        return [torch.zeros(states[1], len(rope_axes))] if len(states) > 1 else []
    if name == "added_cond_kwargs":
        batch = next(iter(shapes.values()))[0]
        return [_added_conditions(batch, interface)]
    if name == "use_cache":
        return [False]
    if name.endswith("cutoffs"):
        return [torch.full((s[0], 1), s[-1]) for key, s in shapes.items() if name.startswith(key)]
    if name == "bbox":
        return [torch.zeros(*text, n, dtype=torch.long) for n in (4, 8)] if text else []
    if is_usually_needed(name) or re.search("mask|lengths|padding", name):
        return _masks_or_sizes(name, shapes, interface)
    return None


def _masks_or_sizes(name: str, shapes: Shapes, interface: ModelInterface) -> list[Tensor]:
    modality = next((m for m, words in _MODALITY_WORDS.items() if re.search(words, name)), None)
    described = _described_shape(name, modality, shapes)
    if described is None:
        return []
    text = shapes.get("input_ids")
    if re.search("mask|padding", name):
        return _masks(described, text, modality)
    if text:
        batch = text[0]
    elif modality in ("image", "video") and described[0] >= MIN_PATCHES:
        batch = 1  # the first axis counts patches
    else:
        batch = described[0]
    if "lengths" in name:
        return [torch.full((batch,), length) for length in (described[-1], described[1])]
    return _image_geometry(name, described, batch, interface)


def _described_shape(name: str, modality: Modality | None, shapes: Shapes) -> Shape | None:
    """The shape of the input that `name` describes, found by name, by modality or as the first."""
    stem = re.sub(r"_(attention_|observed_)?(masks?|padding|lengths)$", "", name)
    stem = {"encoder": "encoder_hidden_states", "attention_mask": "input_ids"}.get(stem, stem)
    candidates = [key for key in shapes if key.startswith(stem)]
    candidates += [key for key in shapes if modality_of(key) == modality]
    needs_own_modality = modality == "video" or (modality and "input_ids" in shapes)
    if not needs_own_modality:
        candidates += shapes
    return shapes[candidates[0]] if candidates else None


def _masks(shape: Shape, text: Shape | None, modality: Modality | None) -> list[Tensor]:
    """Masks of all ones, over the positions of a sequence or the pixels of an image."""
    second_axis, last_axis = shape[:2], (shape[0], shape[-1])
    pixels = (*shape[:-3], *shape[-2:])
    is_image = len(shape) > 3
    if is_image and text:
        cross_attention = (*text, shape[1])  # which tokens see which image
        likeliest = [pixels, cross_attention]
    elif is_image:
        likeliest = [pixels]
    elif modality == "audio" and shape[-1] > second_axis[-1]:
        likeliest = [last_axis]
    else:
        likeliest = []
    mask_shapes = dict.fromkeys([*likeliest, second_axis, last_axis, pixels, shape[:3], shape])
    masks = [torch.ones(s, dtype=dtype) for s in mask_shapes for dtype in (torch.long, torch.bool)]
    if is_image:
        masks.append(torch.ones(shape))  # a segmentation, drawn as an image
    return masks


def _image_geometry(
    name: str, pixels: Shape, batch: int, interface: ModelInterface
) -> list[Tensor]:
    """Values for an input that gives the size of each image, or the grid of its patches."""
    if name == "aspect_ratio_ids":
        return [torch.ones(pixels[:2], dtype=torch.long)]
    if name.endswith("merge_sizes"):
        return [torch.full((batch,), merge) for merge in (2, 1)]
    if name.startswith("image_sizes"):
        return [torch.tensor([pixels[-2:]] * batch)]
    channels = interface.setting("num_channels", "image") or 3
    patch_values = channels * patch_size(interface) ** 2
    # The patches are counted by the first axis, by the second, or by the number of values.
    counts = [pixels[0] // batch, pixels[1], prod(pixels) // batch // patch_values]
    patches = next((count for count in counts if count > 2 * channels), 1)
    rows = next(side for side in range(isqrt(patches), 0, -1) if patches % side == 0)
    columns = patches // rows
    if name.endswith("position_ids"):
        positions = torch.cartesian_prod(torch.arange(rows), torch.arange(columns))
        return [positions.flip(-1).repeat(batch, 1, 1)]
    grid = (1, rows, columns) if name.endswith("thw") else (rows, columns)
    return [torch.tensor([grid] * batch)]


def _added_conditions(batch: int, interface: ModelInterface) -> dict[str, Tensor]:
    """`added_cond_kwargs`. Stable Diffusion XL takes the pooled text and six sizes of the image."""
    total_width = interface.setting("projection_class_embeddings_input_dim")
    size_width = interface.setting("addition_time_embed_dim")
    if not (total_width and size_width):
        return {"resolution": torch.ones(batch, 2), "aspect_ratio": torch.ones(batch, 1)}
    text_width = total_width - 6 * size_width
    return {"text_embeds": torch.ones(batch, text_width), "time_ids": torch.ones(batch, 6)}
