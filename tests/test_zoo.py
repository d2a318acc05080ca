"""Real models against published figures. benchmarks/zoo.py has the whole of each zoo."""

import pytest
import torch

from benchmarks import first_screen, graphs, showcase, speed, zoo
from examples.unet import UNet
from tests.models import summary
from tests.oracles import inference_peak
from tests.render.test_pictures import crossed_words
from tests.view.test_view import assert_rows_add_up

torchvision = pytest.importorskip("torchvision")
transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.filterwarnings("ignore")

SAMPLE = {
    "torchvision": (
        "alexnet convnext_tiny efficientnet_b0 inception_v3 maxvit_t shufflenet_v2_x0_5 swin_v2_t"
    ),
    "tasks": "ssdlite320_mobilenet_v3_large lraspp_mobilenet_v3_large r3d_18 raft_small",
    "timm": "cait_xxs24_224 levit_128s mixer_s32_224 nf_regnet_b0 xcit_nano_12_p16_224",
    "transformers": "bloom gemma2 jetmoe mamba mixtral opt qwen3_moe",
    "others": "bert t5 whisper clip conditional-unet vae",
}

SAMPLED = [(group, name) for group in SAMPLE for name in SAMPLE[group].split()]
READ_VALUES = {"ssdlite320_mobilenet_v3_large", "jetmoe"}
MIXTURES = {"jetmoe", "mixtral", "qwen3_moe"}  # whose MACs torch's counter cannot check


@pytest.mark.parametrize(("group", "name"), SAMPLED)
def test_figures_and_first_screens_of_a_sample_of_each_zoo(group, name):
    check = zoo.ZOOS[group][1]
    if name in MIXTURES:
        with pytest.raises(zoo.MacsUnchecked, match="mixture of experts"):
            check(name)
    else:
        s = check(name)
    if group == "timm":
        assert first_screen.faults(s) == []
    if group == "transformers":
        assert first_screen.check(group, name).macs


@pytest.mark.parametrize(("group", "name"), SAMPLED)
def test_graphs_of_the_sample_run(group, name):
    assert graphs.check(group, name).tracer == ("hooks" if name in READ_VALUES else "fx")


# Words of the default table that tell what each model is, and some that would be noise.
TELLING = {
    "llama3": ("bfloat16", "7.50B", "post_attention_layernorm", "◇ rotary_emb"),
    "mixtral": ("gate ~TopKRouter", "grouped_mm gate_up_proj", " ops: "),
    "deepseek_v3": ("kv_a_proj_with_mqa", "kv_b_proj", "shared_experts", "-histc"),
    "gemma3": ("q_norm", "post_feedforward_layernorm"),
    "lora_llama": ("lora_A", "(trainable)", "frozen unless marked", "-(frozen)"),
    "t5": ("SelfAttention", "EncDecAttention", " q Linear"),
    "whisper": ("conv2", "encoder_attn", "k_proj"),
    "clip": ("vision_model", "text_model", "logit_scale"),
    "detr": ("EncoderLayer ×6", "DecoderLayer ×6", "encoder_attn"),
    "faster_rcnn": ("inner_blocks", "cls_logits", "box_head", "-gave way"),
    "ssdlite": ("InvertedResidual", "classification_head", " ops: "),
    "resnet50": ("conv1 7×7 /2 › bn1 › relu", "add"),
    "efficientnet": ("SqueezeExcitation", "-stochastic_depth", "add"),
    "swin": ("ShiftedWindowAttention", "PatchMerging"),
    "stable_diffusion": ("mid_block", "◇ time_embedding", "◇ encoder_hidden_states"),
    "nested_unet": ("submodule Conv2d",),
    "decoder_loop": ("total of 20 turns", "↺ cell"),
    "wrapper": ("ops: detach", "Bottleneck ×5"),
}


@pytest.mark.parametrize("name", showcase.MODELS)
def test_a_model_can_be_told_from_its_first_screen(name, need):
    s = showcase.summary_of(name)
    table, graph = s.render(width=80), s.render("graph", width=80)
    assert first_screen.faults(s) == []
    assert [w for w in TELLING[name] if (w.lstrip("-") in table) == w.startswith("-")] == []
    assert ("▼" in graph, "…" in graph, max(map(len, graph.splitlines())) <= 80) == (
        True,
        False,
        True,
    )
    assert_rows_add_up(s)
    assert crossed_words(s.render("dot"), need("dot")) == []


def build(name):
    with torch.device("meta"):
        if name == "gpt2":
            return transformers.GPT2LMHeadModel(transformers.GPT2Config()).eval(), (1, 128)
        options = {"init_weights": False} if name == "googlenet" else {}
        model = UNet() if name == "unet" else torchvision.models.get_model(name, **options)
    return model.eval(), (1, 3, 224, 224)


@pytest.mark.parametrize(
    ("name", "params", "macs"),
    [
        ("resnet50", 25_557_032, 4_089_184_256),
        ("vit_b_16", 86_567_656, 17_563_828_224),
        ("gpt2", 124_439_808, 16_114_089_984),
    ],
)
def test_headline_figures(name, params, macs):
    s = summary(*build(name))
    assert (s.params, s.macs, s.executed) == (params, macs, False)
    assert s.tracer == "fx"
    assert len(s.render("html").encode()) < 300_000


@pytest.mark.parametrize(
    "name", ["resnet50", "googlenet", "densenet121", "unet", "vit_b_16", "gpt2"]
)
def test_one_screen(name, golden):
    s = summary(*build(name))
    table, graph = s.render(width=80), s.render("graph", width=80)
    assert len(table.splitlines()) <= 64
    assert max(map(len, (table + "\n" + graph).splitlines())) <= 80
    assert "▼" in graph
    if name in ("resnet50", "vit_b_16"):
        golden(f"{name}.txt", table)


@pytest.mark.parametrize("name", ["resnet18", "densenet121", "swin_t"])
def test_the_peak_is_that_of_a_real_run(name):
    model, x = torchvision.models.get_model(name).eval(), torch.rand(4, 3, 128, 128)
    assert summary(model, x.shape).peak_bytes == pytest.approx(inference_peak(model, x), rel=0.02)


def test_llama_70b():
    s = summary(speed.llama(), (1, 4096))
    products = 80 * (2 * 8192**2 + 2 * 8192 * 1024 + 3 * 8192 * 28672) + 8192 * 32000
    assert s.macs == pytest.approx(4096 * (products + 80 * 2 * 4096 * 8192), rel=1e-8)
    assert len(s.render("html").encode()) < 1_000_000
    residual = next(node for node in s.nodes if node.name == "model.layers.0.add")
    assert residual.sources == ("model.embed_tokens", "model.layers.0.self_attn.o_proj")
