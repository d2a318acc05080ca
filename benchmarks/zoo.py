"""Check parameters and MACs on whole model zoos.

    python -m benchmarks.zoo torchvision|tasks|timm|transformers|others [NAME ...]

The expected figures are those that torchvision publishes, and torch's own FlopCounterMode on the
meta device with gradients on, where no fused kernel hides any work.
"""

import functools
import sys
import time
import warnings

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from summarize import ForwardError, summary


class CannotRun(Exception):
    """The model fails without summarize too."""


class MacsUnchecked(Exception):
    """The summary has the right parameters, but nothing else can count the MACs to compare."""


class ValuesAreZero(TorchDispatchMode):
    """Answers `item()` on meta tensors. Language models ask it to see if they need a mask."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func is torch.ops.aten._local_scalar_dense.default and args[0].is_meta:
            return False if args[0].dtype is torch.bool else 0
        return func(*args, **(kwargs or {}))


def oracle_macs(model, *args, **kwargs):
    with FlopCounterMode(display=False) as counter:
        model(*args, **kwargs)
    return counter.get_total_flops() // 2


def count_parameters(model):
    return sum(parameter.numel() for parameter in model.parameters())


def expect(condition, message):
    if not condition:
        raise AssertionError(message)


def torchvision_names():
    import torchvision

    return torchvision.models.list_models(torchvision.models)


def check_torchvision(name):
    import torchvision

    weights = next(iter(torchvision.models.get_model_weights(name)))
    # The published GoogLeNet has no auxiliary heads. RegNet cannot be built on the meta device.
    options = {"aux_logits": name != "googlenet", "init_weights": False}
    options = options if name in ("googlenet", "inception_v3") else {}
    with torch.device("cpu" if name.startswith("regnet") else "meta"):
        if name.startswith("vit"):
            options["image_size"] = weights.transforms().crop_size[0]
        model = torchvision.models.get_model(name, **options).eval()
    side = weights.transforms().crop_size[0]
    s = summary(model, (1, 3, side, side), verbose=False)
    expect(s.params == weights.meta["num_params"], f"{s.params} parameters")
    published = weights.meta["_ops"]
    expect(round(s.macs / 1e9, 3) == published, f"{s.macs} MACs, published {published} G")
    expect(s.macs_exact and not s.executed, s.notes)
    return s


def task_names():
    from torchvision import models

    groups = (models.detection, models.segmentation, models.video, models.optical_flow)
    return [name for group in groups for name in models.list_models(group)]


def task_model(name):
    from torchvision import models

    task = models.get_model_builder(name).__module__.split(".")[2]
    options = {"weights_backbone": None} if task in ("detection", "segmentation") else {}
    size = {
        "video": (1, 3, 16, 224, 224),
        "optical_flow": [(1, 3, 128, 128)] * 2,
    }.get(task, (1, 3, 320, 320))
    if name in ("r3d_18", "mc3_18", "r2plus1d_18"):  # they were trained on smaller frames
        size = (1, 3, 16, 112, 112)
    return models.get_model(name, **options).eval(), size


def check_task(name):
    model, size = task_model(name)
    # A detector's figures depend on its image, so with only a size they would be estimates.
    images = [torch.rand(shape) for shape in (size if isinstance(size, list) else [size])]
    s = summary(model, input_data=images, verbose=False)
    expect(s.params == count_parameters(model) and s.macs and s.macs_exact, s.notes)
    return s


def timm_names():
    import timm

    families = [timm.list_models(module=family) for family in timm.list_modules()]
    return [names[0] for names in families if names]


def timm_model(name):
    import timm

    try:
        with torch.device("meta"):
            return timm.create_model(name).eval()
    except (NotImplementedError, RuntimeError):
        return timm.create_model(name).eval()


def check_timm(name):
    import timm

    model = timm_model(name)
    size = (1, *model.default_cfg["input_size"])
    s = summary(model, size, verbose=False)
    try:
        expected = oracle_macs(model.to("meta"), torch.empty(size, device="meta"))
    except (NotImplementedError, RuntimeError):
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            expected = oracle_macs(timm.create_model(name).eval(), torch.rand(size))
    expect(s.params == count_parameters(model), f"{s.params} parameters")
    expect(abs(s.macs - expected) <= expected / 1000, f"{s.macs} MACs, expected {expected}")
    expect(s.macs_exact, s.notes)
    return s


def transformers_names():
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    return list(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)


@functools.lru_cache(maxsize=1)
def language_model(name):
    import transformers

    transformers.logging.set_verbosity_error()
    try:
        with torch.device("meta"):
            config = transformers.AutoConfig.for_model(name)
            return transformers.AutoModelForCausalLM.from_config(config).eval()
    except Exception as error:
        raise CannotRun(f"cannot be built: {type(error).__name__}: {error}") from error


def check_transformers(name):
    model = language_model(name)
    sizes = {"input_ids": (1, 32), "attention_mask": (1, 32)}
    for use_cache in (True, False):
        try:
            s = summary(model, sizes, input_kwargs={"use_cache": use_cache}, verbose=False)
        except ForwardError as error:
            if fails_alike(model, use_cache, error.__cause__):
                raise CannotRun(f"use_cache={use_cache}: {error.__cause__}") from error
            raise
        expect(s.params == count_parameters(model) and s.macs, f"{s.params} parameters")
    # Where plain meta tensors get through, they are a second opinion on the MACs.
    if any(node.type == "grouped_mm" for node in s.nodes) or "expert" in str(model):
        raise MacsUnchecked("torch's counter cannot follow a mixture of experts")
    try:
        ids = torch.ones(1, 32, dtype=torch.long, device="meta")
        with ValuesAreZero():
            expected = oracle_macs(model, input_ids=ids, use_cache=False)
    except (RuntimeError, ValueError, TypeError, AttributeError, IndexError) as error:
        raise MacsUnchecked(f"it fails on plain meta tensors: {error}") from error
    expect(abs(s.macs - expected) <= expected / 1000, f"{s.macs} MACs, expected {expected}")
    return s


def fails_alike(model, use_cache, error):
    """Without summarize: on the meta device, or else with memory that is never filled."""
    for device in ("meta", "cpu")[: 1 + (count_parameters(model) < 3e9)]:
        ids = torch.ones(1, 32, dtype=torch.long, device=device)
        try:
            model.to_empty(device=device)(input_ids=ids, use_cache=use_cache)
        except Exception as other:
            if repr(other) == repr(error):
                return True
    return False


def other_models():
    import diffusers
    import transformers as hf

    def ids(length):
        return torch.ones(1, length, dtype=torch.long, device="meta")

    def floats(*shape):
        return torch.empty(shape, device="meta")

    return {
        "bert": lambda: (hf.BertModel(hf.BertConfig()), {"input_ids": ids(32)}),
        "t5": lambda: (
            hf.T5ForConditionalGeneration(hf.T5Config()),
            {"input_ids": ids(32), "decoder_input_ids": ids(8)},
        ),
        "whisper": lambda: (
            hf.WhisperForConditionalGeneration(hf.WhisperConfig()),
            {"input_features": floats(1, 80, 3000), "decoder_input_ids": ids(8)},
        ),
        "clip": lambda: (
            hf.CLIPModel(hf.CLIPConfig()),
            {"input_ids": ids(16), "pixel_values": floats(1, 3, 224, 224)},
        ),
        "conditional-unet": lambda: (
            diffusers.UNet2DConditionModel(cross_attention_dim=768),
            {
                "sample": floats(1, 4, 64, 64),
                "timestep": floats(1),
                "encoder_hidden_states": floats(1, 77, 768),
            },
        ),
        "vae": lambda: (diffusers.AutoencoderKL(), {"sample": floats(1, 3, 64, 64)}),
    }


def check_other(name):
    build = other_models()[name]
    with torch.device("meta"):
        model, inputs = build()
    s = summary(model.eval(), {key: value.shape for key, value in inputs.items()}, verbose=False)
    expected = oracle_macs(model, **inputs)
    expect(s.params == count_parameters(model), f"{s.params} parameters")
    expect(s.macs == expected and s.macs_exact, f"{s.macs} MACs, expected {expected}; {s.notes}")
    return s


ZOOS = {
    "torchvision": (torchvision_names, check_torchvision),
    "tasks": (task_names, check_task),
    "timm": (timm_names, check_timm),
    "transformers": (transformers_names, check_transformers),
    "others": (lambda: list(other_models()), check_other),
}


def report(zoo, names, check):
    warnings.simplefilter("ignore")
    verdicts = []
    for name in names or ZOOS[zoo][0]():
        start = time.process_time()
        try:
            s = check(name)
            for format in ("table", "graph", "mermaid"):
                s.render(format, width=80)
            verdict, detail = "ok", f"{s.tracer}{'' if s.macs_exact else f' inexact {s.notes}'}"
        except CannotRun as error:
            verdict, detail = "cannot run", str(error)
        except MacsUnchecked as error:
            verdict, detail = "no oracle", str(error)
        except Exception as error:
            verdict, detail = "FAILED", f"{type(error).__name__}: {error}"
        verdicts.append(verdict)
        seconds = time.process_time() - start
        print(
            f"{verdict:10} {name:34} {seconds:5.1f} s  {' '.join(detail.split())[:420]}", flush=True
        )
    print({verdict: verdicts.count(verdict) for verdict in dict.fromkeys(verdicts)})


if __name__ == "__main__":
    report(sys.argv[1], sys.argv[2:], ZOOS[sys.argv[1]][1])
