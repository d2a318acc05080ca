"""Writes an op's settings with their names, also those that were given by position."""

from __future__ import annotations

import re

from summarize.records.graph import TENSOR, Node

# The parameters of torch's functions. A saved summary is drawn without torch, so we cannot ask it.
_FUNCTIONS_BY_PARAMETERS = {
    "input other": "add sub mul div floor_divide remainder fmod eq ne lt le gt ge and or xor "
    "lshift rshift",
    "input exponent": "pow",
    "input dim keepdim": "sum mean nansum nanmean prod max min amax amin argmax argmin median "
    "logsumexp any all",
    "input dim unbiased keepdim": "std var std_mean var_mean",
    "input dim dtype": "softmax log_softmax cumsum cumprod",
    "input dim": "squeeze unsqueeze unbind glu cummax cummin logcumsumexp count_nonzero",
    "input dim descending": "sort argsort",
    "input k dim largest sorted": "topk",
    "input p dim keepdim": "norm",
    "input ord dim keepdim": "linalg_norm linalg_vector_norm",
    "input min max": "clamp clip",
    "input min": "clamp_min",
    "input max": "clamp_max",
    "input nan posinf neginf": "nan_to_num",
    "input end weight": "lerp",
    "input value": "fill",
    "input mask value": "masked_fill",
    "condition input other": "where",
    "equation": "einsum",
    "tensors dim": "cat stack",
    "input start_dim end_dim": "flatten",
    "input dim sizes": "unflatten",
    "input dim0 dim1": "transpose",
    "input source destination": "movedim moveaxis",
    "input *size": "view expand",
    "input *shape": "reshape",
    "input *dims": "permute flip tile",
    "input *repeats": "repeat",
    "*size": "zeros ones empty rand randn",
    "size fill_value": "full",
    "input fill_value": "full_like",
    "input repeats dim": "repeat_interleave",
    "input chunks dim": "chunk",
    "input split_size dim": "split",
    "input dim start length": "narrow",
    "input dim index": "select gather index_select scatter_add index_add index_copy",
    "input dim index value": "scatter index_fill",
    "input index value": "getitem setitem",
    "input output_size kernel_size": "fold",
    "input shifts dims": "roll",
    "input diagonal": "tril triu diag",
    "input num_classes": "one_hot",
    "input pad mode value": "pad",
    "input p train": "dropout",
    "input negative_slope": "leaky_relu",
    "input beta threshold": "softplus",
    "input upscale_factor": "pixel_shuffle",
    "input downscale_factor": "pixel_unshuffle",
    "input n dim norm": "fft_fft fft_ifft fft_rfft fft_irfft",
    "input s dim norm": "fft_fft2 fft_ifft2 fft_rfft2 fft_irfft2 fft_fftn fft_ifftn fft_rfftn "
    "fft_irfftn",
    "x1 x2 dim eps": "cosine_similarity",
    "input normalized_shape weight bias eps": "layer_norm",
    "input normalized_shape weight eps": "rms_norm",
    "input num_groups weight bias eps": "group_norm",
    "input weight bias stride padding dilation groups": "conv1d conv2d conv3d",
    "input weight bias stride padding output_padding groups dilation": "conv_transpose1d "
    "conv_transpose2d conv_transpose3d",
    "input kernel_size stride padding dilation ceil_mode": "max_pool1d max_pool2d max_pool3d",
    "input kernel_size stride padding ceil_mode count_include_pad": "avg_pool1d avg_pool2d "
    "avg_pool3d",
    "input output_size": "adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d "
    "adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d",
    "query key value attn_mask dropout_p is_causal": "scaled_dot_product_attention",
}
PARAMETERS = {
    function: parameters.split()
    for parameters, functions in _FUNCTIONS_BY_PARAMETERS.items()
    for function in functions.split()
}
_KEYWORD = re.compile(r"\w+=")


def named_settings(op: Node) -> str:
    """`mean(x, 1)` has `dim=1`. An argument of a function that we do not know gets its number."""
    if not op.arguments:  # as in the files of older releases
        return op.settings
    values = [word for word in op.arguments if not _KEYWORD.match(word)]
    names = PARAMETERS.get(op.type, [])
    if "unbiased" in names and values[1:2] in (["True"], ["False"]):  # as in `x.std(False)`
        names = ["input", "unbiased"]
    if names and names[-1].startswith("*") and len(values) > len(names):
        first = len(names) - 1
        values[first:] = [f"({', '.join(values[first:])})"]
    words = [
        f"{names[at].lstrip('*')}={value}" if at < len(names) else f"argument {at + 1}: {value}"
        for at, value in enumerate(values)
        if TENSOR not in value and value != "None"
    ]
    keywords = _KEYWORD.search(op.settings)
    return ", ".join([*words, op.settings[keywords.start() :]] if keywords else words)
