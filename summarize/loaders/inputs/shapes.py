"""The shapes in which models take text, images, video, audio and latents, likeliest first."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from summarize.engine.tensors.meta import Shape
from summarize.loaders.inputs.interface import Declared, Medium, medium_of

TOKENS = 128
_PROMPT_TOKENS = 77  # as CLIP gives to a diffusion model
_SIDE, _OTHER_SIDES, _FRAMES = 224, (256, 512, 1024, 1536, 980), 8
_PATCHES_A_SIDE = 16  # times the merging, for models that take any size
FEWEST_PATCHES = _PATCHES_A_SIDE**2
_SAMPLES_A_SECOND, _AUDIO_FRAMES = 16_000, 1000
_WIDTHS = (
    "cross_attention_dim joint_attention_dim caption_channels text_embed_dim text_dim hidden_size"
)
GRIDS = (
    "grid_thw",
    "grid_hw",
    "spatial_shapes",
    "target_sizes",
    "image_position_ids",
    "pixel_position_ids",
)


def shapes_for(name: str, declared: Declared, batch: int) -> list[Shape]:
    """With a first axis that counts examples, or else patches."""
    medium = medium_of(name)
    if name == "hidden_states" and takes_patches(declared):
        medium = "image"
    shapes: Iterator[Shape]
    if medium == "text":
        limit = declared.setting("max_position_embeddings", "text")
        length = min(TOKENS, limit if limit and limit > 0 else TOKENS)
        codebooks = declared.settings("num_codebooks num_channels", "text")
        # A column for each codebook, and maybe one for the text beside them.
        shapes = iter([(1, length), *((1, length, n + text) for n in codebooks for text in (0, 1))])
    elif medium == "audio":
        shapes = _waves(declared) if name.endswith("values") else _spectrograms(declared)
    elif medium:
        shapes = _pictures(declared, medium)
    else:
        shapes = _features(name, declared)
    return [(batch * first, *rest) for first, *rest in dict.fromkeys(shapes) if all(rest)]


def takes_patches(declared: Declared) -> bool:
    return any(
        name.endswith((*GRIDS, "ed_patches", "image_patches")) for name in declared.arguments
    )


def patch_size(declared: Declared, medium: Medium = "image") -> int:
    return _pair(declared.setting("patch_size spatial_patch_size", medium) or 16)[-1]


def _pictures(declared: Declared, medium: Medium) -> Iterator[Shape]:
    def setting(names: str) -> Any:
        return declared.setting(names, medium)

    channels = setting("num_channels in_channels in_chans") or 3
    of_timm = (setting("pretrained_cfg") or {}).get("input_size", ())[1:]
    size = _pair(setting("image_size crop_size img_size") or of_timm or _SIDE)[-2:]
    frames = setting("num_frames frames_per_clip") or _FRAMES
    patch = patch_size(declared, medium)
    if takes_patches(declared):
        depth = setting("temporal_patch_size") or 1
        merging = _pair(setting("spatial_merge_size merge_size pooling_kernel_size") or 1)[0]
        count = (_PATCHES_A_SIDE * merging) ** 2
        yield from [(count, channels * deep * patch**2) for deep in (depth, 1)]
        yield from [(count, channels, patch, patch), (1, count, channels * patch**2)]
        yield from [(1, count, channels, patch, patch), (1, channels, patch, count * patch)]
        yield 1, count, 2 + channels * patch**2  # each with its row and column
        yield FEWEST_PATCHES, merging * patch, merging * patch, channels  # already merged
    videos = [(1, frames, channels, *size), (1, channels, frames, *size)]
    is_video = medium == "video" or setting("num_frames")
    yield from videos if is_video else ()
    yield (1, channels, *size)
    tiles = [setting("max_num_tiles") or 1, 2, 3, 5]  # a thumbnail, and the picture in pieces
    yield from ((1, count, channels, *size) for count in tiles)
    yield from [(1, 1, tiles[0], channels, *size), *videos]
    yield 1, (size[0] // patch) * (size[1] // patch), channels * patch**2
    yield FEWEST_PATCHES, setting("temporal_patch_size") or 1, patch, patch, channels
    yield from ((*first, channels, side, side) for side in _OTHER_SIDES for first in [(1,), (1, 1)])


def _waves(declared: Declared) -> Iterator[Shape]:
    def setting(names: str) -> Any:
        return declared.setting(names, "audio")

    if (bins := setting("num_mel_bins")) and (frames := setting("max_length")):
        yield 1, frames, bins
    second = setting("sampling_rate sample_rate") or _SAMPLES_A_SECOND
    yield from [(1, second), (1, setting("audio_channels") or 1, second)]
    yield from _spectrograms(declared)
    yield from _features("", declared)


def _spectrograms(declared: Declared) -> Iterator[Shape]:
    names = "num_mel_bins n_mels feature_size input_feat_size input_feat_per_channel input_dim"
    positions = declared.setting("max_source_positions", "audio")
    for bins in (*declared.settings(f"{names} feature_projection_input_dim", "audio"), 80, 128):
        if positions:  # which a convolution halves the frames into
            yield 1, bins, 2 * positions
        yield from [(1, _AUDIO_FRAMES, bins), (1, bins, _AUDIO_FRAMES), (1, 1, _AUDIO_FRAMES, bins)]


def _features(name: str, declared: Declared) -> Iterator[Shape]:
    """For inputs of no known medium. A wrong width is mended from the layer that refuses it."""
    setting = declared.setting
    width = _pair(setting(_WIDTHS) or 64)[0]
    if name.startswith(("timestep", "guidance", "class_labels")) or name.endswith("timestep"):
        yield from [(1,), (1, TOKENS)]
    elif name.endswith(("_size", "_coords")):
        yield 1, 2
    elif name.startswith(("encoder_hidden_states", "pooled")):
        tokens = setting("max_text_seq_length") or _PROMPT_TOKENS
        yield from [(1, tokens, width), (1, width)][:: -1 if "pooled" in name else 1]
    elif name in ("sample", "x", "hidden_states", "controlnet_cond") and declared.is_of_diffusers:
        yield from _latents(name, declared)
    length = setting("context_length") or TOKENS
    channels = setting("num_input_channels") or width
    yield from [(1, length, channels), (1, length), (1, channels, length), (1,), (1, 1)]
    yield 1, 1, _SAMPLES_A_SECOND


def _latents(name: str, declared: Declared) -> Iterator[Shape]:
    setting = declared.setting
    channels = setting("in_channels audio_channels") or 3
    size = _pair(setting("sample_size") or 64)
    size = setting("sample_height") or size[0], setting("sample_width") or size[-1]
    if name == "controlnet_cond":
        yield 1, setting("conditioning_channels") or 3, *(8 * side for side in size)
    yield from [(1, channels, *size), (1, size[0] * size[1], channels)]
    compression = setting("temporal_compression_ratio") or 1
    frames = ((setting("sample_frames") or _FRAMES * compression + 1) - 1) // compression + 1
    for count in (frames, _FRAMES, 1):
        yield from [(1, channels, count, *size), (1, count, channels, *size)]
    yield from [(1, channels, size[0]), (1, channels, setting("sampling_rate") or size[0])]


def _pair(size: Any) -> tuple[int, ...]:
    if isinstance(size, dict):
        return size["height"], size["width"]
    return (size, size) if isinstance(size, int) else tuple(size)
