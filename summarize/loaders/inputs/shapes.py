"""The shapes in which models take text, images, video, audio and latents, the likeliest first.

The private functions yield shapes for one example. Their first axis is 1, or the number of patches
if the model takes the patches of all its images in one list.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from summarize.engine.tensors.meta import Shape
from summarize.loaders.inputs.interface import Modality, ModelInterface, modality_of

# Sizes for when the configuration gives none.
_TOKENS = 128
_PROMPT_TOKENS = 77  # as CLIP gives to a diffusion model
_IMAGE_SIDE = 224
_OTHER_IMAGE_SIDES = (256, 512, 1024, 1536, 980)
_VIDEO_FRAMES = 8
_SAMPLING_RATE = 16_000
_AUDIO_FRAMES = 1000
_PATCHES_PER_SIDE = 16  # after merging, for models that take images of any size
MIN_PATCHES = _PATCHES_PER_SIDE**2  # so a first axis this long counts patches, not examples

_WIDTH_SETTINGS = (
    "cross_attention_dim joint_attention_dim caption_channels text_embed_dim text_dim hidden_size"
)
_MEL_BIN_SETTINGS = (
    "num_mel_bins n_mels feature_size input_feat_size input_feat_per_channel input_dim "
    "feature_projection_input_dim"
)
# The endings of the arguments that say how a list of patches forms an image.
PATCH_GRID_NAMES = (
    "grid_thw",
    "grid_hw",
    "spatial_shapes",
    "target_sizes",
    "image_position_ids",
    "pixel_position_ids",
)


def likely_shapes(name: str, interface: ModelInterface, batch: int) -> list[Shape]:
    """The shapes to try for the argument `name` of `forward`, for a batch of this size."""
    modality = modality_of(name)
    if name == "hidden_states" and takes_patches(interface):
        modality = "image"
    if modality is None:
        shapes = _features(name, interface)
    elif modality == "text":
        shapes = _token_ids(interface)
    elif modality == "audio":
        shapes = _waveforms(interface) if name.endswith("values") else _spectrograms(interface)
    else:
        shapes = _images(interface, modality)
    return [(batch * first, *rest) for first, *rest in dict.fromkeys(shapes) if all(rest)]


def takes_patches(interface: ModelInterface) -> bool:
    """Whether the model expects its images already cut into patches."""
    endings = (*PATCH_GRID_NAMES, "ed_patches", "image_patches")
    return any(name.endswith(endings) for name in interface.arguments)


def patch_size(interface: ModelInterface, modality: Modality = "image") -> int:
    return _sides(interface.setting("patch_size spatial_patch_size", modality) or 16)[-1]


def _token_ids(interface: ModelInterface) -> Iterator[Shape]:
    limit = interface.setting("max_position_embeddings", "text")
    length = min(_TOKENS, limit) if limit and limit > 0 else _TOKENS
    yield 1, length
    for codebooks in interface.settings("num_codebooks num_channels", "text"):
        yield 1, length, codebooks
        yield 1, length, codebooks + 1  # with a column for the text


def _images(interface: ModelInterface, modality: Modality) -> Iterator[Shape]:
    setting = partial(interface.setting, modality=modality)
    channels = setting("num_channels in_channels in_chans") or 3
    timm_size = (setting("pretrained_cfg") or {}).get("input_size", ())[1:]
    size = _sides(setting("image_size crop_size img_size") or timm_size or _IMAGE_SIDE)[-2:]
    frames = setting("num_frames frames_per_clip") or _VIDEO_FRAMES
    patch = patch_size(interface, modality)
    patch_values = channels * patch**2
    patch_frames = setting("temporal_patch_size") or 1
    if takes_patches(interface):
        merge = _sides(setting("spatial_merge_size merge_size pooling_kernel_size") or 1)[0]
        count = (_PATCHES_PER_SIDE * merge) ** 2
        yield from [(count, patch_frames * patch_values), (count, patch_values)]
        yield from [(count, channels, patch, patch), (1, count, patch_values)]
        yield from [(1, count, channels, patch, patch), (1, channels, patch, count * patch)]
        yield 1, count, 2 + patch_values  # each patch with its row and column
        yield MIN_PATCHES, merge * patch, merge * patch, channels  # already merged
    videos = [(1, frames, channels, *size), (1, channels, frames, *size)]
    if modality == "video" or setting("num_frames"):
        yield from videos
    yield 1, channels, *size
    max_tiles = setting("max_num_tiles") or 1
    for tiles in (max_tiles, 2, 3, 5):  # a thumbnail, and the image in pieces
        yield 1, tiles, channels, *size
    yield 1, 1, max_tiles, channels, *size
    yield from videos
    yield 1, (size[0] // patch) * (size[1] // patch), patch_values
    yield MIN_PATCHES, patch_frames, patch, patch, channels
    for side in _OTHER_IMAGE_SIDES:
        yield from [(1, channels, side, side), (1, 1, channels, side, side)]


def _waveforms(interface: ModelInterface) -> Iterator[Shape]:
    setting = partial(interface.setting, modality="audio")
    if (bins := setting("num_mel_bins")) and (frames := setting("max_length")):
        yield 1, frames, bins
    one_second = setting("sampling_rate sample_rate") or _SAMPLING_RATE
    yield from [(1, one_second), (1, setting("audio_channels") or 1, one_second)]
    yield from _spectrograms(interface)
    yield from _features("", interface)


def _spectrograms(interface: ModelInterface) -> Iterator[Shape]:
    positions = interface.setting("max_source_positions", "audio")
    for bins in (*interface.settings(_MEL_BIN_SETTINGS, "audio"), 80, 128):
        if positions:
            yield 1, bins, 2 * positions  # a convolution halves the frames
        yield from [(1, _AUDIO_FRAMES, bins), (1, bins, _AUDIO_FRAMES), (1, 1, _AUDIO_FRAMES, bins)]


def _features(name: str, interface: ModelInterface) -> Iterator[Shape]:
    """Shapes for an input of no known modality. A wrong width is corrected from its error later."""
    setting = interface.setting
    width = _sides(setting(_WIDTH_SETTINGS) or 64)[0]
    if name.startswith(("timestep", "guidance", "class_labels")) or name.endswith("timestep"):
        yield from [(1,), (1, _TOKENS)]
    elif name.endswith(("_size", "_coords")):
        yield 1, 2
    elif name.startswith(("encoder_hidden_states", "pooled")):
        sequence = (1, setting("max_text_seq_length") or _PROMPT_TOKENS, width)
        vector = (1, width)
        yield from [vector, sequence] if "pooled" in name else [sequence, vector]
    elif name in ("sample", "x", "hidden_states", "controlnet_cond") and interface.is_diffusers:
        yield from _latents(name, interface)
    length = setting("context_length") or _TOKENS
    channels = setting("num_input_channels") or width
    yield from [(1, length, channels), (1, length), (1, channels, length), (1,), (1, 1)]
    yield 1, 1, _SAMPLING_RATE


def _latents(name: str, interface: ModelInterface) -> Iterator[Shape]:
    setting = interface.setting
    channels = setting("in_channels audio_channels") or 3
    size = _sides(setting("sample_size") or 64)
    height, width = setting("sample_height") or size[0], setting("sample_width") or size[-1]
    if name == "controlnet_cond":
        yield 1, setting("conditioning_channels") or 3, 8 * height, 8 * width
    yield from [(1, channels, height, width), (1, height * width, channels)]
    compression = setting("temporal_compression_ratio") or 1
    video_frames = setting("sample_frames") or _VIDEO_FRAMES * compression + 1
    latent_frames = (video_frames - 1) // compression + 1
    for frames in (latent_frames, _VIDEO_FRAMES, 1):
        yield from [(1, channels, frames, height, width), (1, frames, channels, height, width)]
    yield from [(1, channels, height), (1, channels, setting("sampling_rate") or height)]


def _sides(size: int | Sequence[int] | dict[str, int]) -> Shape:
    """A size from a configuration as a tuple. One number stands for a square."""
    if isinstance(size, dict):
        return size["height"], size["width"]
    return (size, size) if isinstance(size, int) else tuple(size)
