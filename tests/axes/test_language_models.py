"""The cache, the parameters that a token uses, and the memory of generation."""

import pytest
import torch
from torch import nn

import summarize
from tests.axes.test_named_axes import Attention
from tests.models import Fn, summary
from tests.oracles import LiveBytes

GIB = 1 << 30


def built(kind, **settings):
    hf = pytest.importorskip("transformers")
    with torch.device("meta"):
        config = hf.AutoConfig.for_model(kind, **settings)
        return hf.AutoModelForCausalLM.from_config(config).bfloat16().eval()


@pytest.fixture(scope="module")
def llama_3_8b():
    return built("llama", intermediate_size=14336, num_key_value_heads=8, vocab_size=128256)


def test_llama_3(llama_3_8b):
    s = summary(llama_3_8b, ("B", "T"), axes={"B": 1, "T": 2048})
    assert (s.outputs[0].shape, s.outputs[0].axes) == ((1, 2048, 128256), ("B", "T", "128256"))
    assert s.formulas["cache_bytes"](B=1, T=8192) == GIB
    assert s.active_params == s.params == 8_030_261_248
    assert "Active" not in str(s)
    assert summary(llama_3_8b, (1, 8), input_kwargs={"use_cache": False}).cache_bytes is None


def test_requests_that_fit_beside_their_caches(llama_3_8b):
    batch = summarize.max_batch(llama_3_8b, (1, 8192), "80GB", None, decode=True, device="cuda")
    room = (80 * GIB * 0.98 * 0.98 - GIB / 2 - 2 * 8_030_261_248) / GIB  # as the manual has it
    assert room - 2 < batch <= room


def test_mixtral():
    s = summary(built("mixtral"), (1, 8))
    assert s.active_params == 12_879_925_248
    assert "with 2 of 8 experts" in str(s)


def test_a_state_space_models_cache_does_not_grow():
    s = summary(built("mamba", num_hidden_layers=1, hidden_size=16), ("B", "T"), axes={"T": 16})
    assert s.formulas["cache_bytes"](B=2, T=9) == 2 * s.cache_bytes > 0


def test_recurrent_state():
    assert summary(nn.LSTM(4, 8, 2), (5, 3, 4)).cache_bytes == 2 * (2 * 3 * 8) * 4
    assert summary(Fn(lambda m, x: m.gru(x), gru=nn.GRU(4, 8)), (5, 3, 4)).cache_bytes == 3 * 8 * 4
    assert summary(nn.MultiheadAttention(4, 2), [(5, 3, 4)] * 3).cache_bytes is None


def routed(choose):
    def forward(m, x):
        scores, chosen = choose(m.gate(x))
        parts = [expert(x) * (chosen == at).any(-1, True) for at, expert in enumerate(m.experts)]
        return sum(parts) * scores.sum() + m.shared(x)

    experts = nn.ModuleList(nn.Linear(8, 8) for _ in range(4))
    return Fn(forward, gate=nn.Linear(8, 4), experts=experts, shared=nn.Linear(8, 8))


def test_experts_of_the_users_own():
    def active(choose):
        return summary(routed(choose), (3, 8)).active_params

    assert active(lambda scores: scores.topk(3)) == 36 + (3 + 1) * 72
    assert active(lambda scores: scores.max(-1, keepdim=True)) == 36 + (1 + 1) * 72
    assert active(lambda scores: (scores, scores.argsort()[:, :2])) is None
    assert summary(routed(None)).active_params is None


def test_a_classifiers_top_k_is_no_mixture():
    s = summary(Fn(lambda m, x: m.fc(x).topk(2), fc=nn.Linear(8, 4)), (3, 8))
    assert s.active_params == s.params


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x: m.conv(x).max(1)[0],
        lambda m, x: m.conv(x).argmax(1).float(),
        lambda m, x: m.layers[3](m.layers[0](x.mT)).argmax(-1).float(),
        lambda m, x: m.layers[0](x.mT - x.mT.max(-1, True)[0]),
    ],
)
def test_a_choice_beside_as_many_layers_is_no_mixture(forward):
    layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(4))
    s = summary(Fn(forward, conv=nn.Conv1d(4, 4, 3), layers=layers), (2, 4, 8))
    assert s.active_params == s.params


def test_only_the_choices_of_one_call_that_are_used_count():
    block = routed(lambda scores: (scores.max(-1)[0], scores.argmax(-1, True)))
    s = summary(Fn(lambda m, x: m.block(m.block(m.block(x))), block=block), (3, 8))
    assert s.active_params == 36 + (1 + 1) * 72


def test_an_argument_called_state_is_no_cache():
    class Critic(nn.Linear):
        def forward(self, action, state):
            return super().forward(torch.cat([action, state], 1)).chunk(2, 1)

    assert summary(Critic(8, 2), [(3, 2), (3, 6)]).cache_bytes is None


def test_a_wrapper_hands_the_cache_on():
    class Wrapper(nn.ModuleList):
        def forward(self, ids, **options):
            return dict(zip(("logits", "cache"), self[0](ids, **options)))

    options = {"decode": True, "verbose": False}
    report = summarize.training_memory(Wrapper([Attention()]), (3, 20), None, **options)
    assert report.cache_bytes == 3 * 20 * 64


def test_a_step_of_generation_has_the_peak_of_a_real_one():
    model, ids = Attention(), torch.ones(3, 200, dtype=torch.int64)
    report = summarize.training_memory(model, (3, 200), None, decode=True, verbose=False)
    with torch.no_grad():
        cache = model(ids[:, 198:199], model(ids[:, :198])[1])[1]
        with LiveBytes(*model.parameters(), ids, cache) as real:
            model(ids[:, 199:], cache)
    assert (report.peak_bytes, report.cache_bytes) == (real.peak, 3 * 200 * 64)
    assert "Cache" in report.render()


@pytest.mark.parametrize(("size", "axis"), [((2, 16), 1), (("B", "T"), "T")])
def test_the_longest_context(size, axis):
    def peak(length):
        options = {"optimizer": None, "decode": True, "verbose": False}
        return summarize.training_memory(Attention(), (2, length), **options).peak_bytes

    options = {"axes": {"B": 2}} if axis == "T" else {}
    length = summarize.max_batch(Attention(), size, 10**6, None, decode=True, axis=axis, **options)
    assert peak(length) <= 10**6 < peak(length + 1)
    assert summarize.max_batch(Attention(positions=200), size, "1GB", None, axis=axis) == 200


def test_the_longest_of_the_lengths_that_a_model_takes():
    model = Fn(lambda m, x: m.fc(x.view(len(x), -1, 16)), fc=nn.Linear(16, 16, bias=False))
    for budget, length in [(1024 + 8 * 1000, 992), (1024 + 8 * 50, 48), (1024, 0)]:
        assert summarize.max_batch(model, (1, 64), budget, None, axis=1) == length


def test_the_named_batch_is_varied_wherever_it_is():
    model = nn.Linear(4, 4, bias=False)
    assert summarize.max_batch(model, ("T", "B", 4), 64 + 3200, None, axes={"T": 10}) == 10


def test_a_length_that_memory_does_not_limit():
    with pytest.raises(ValueError, match="no limit"):
        summarize.max_batch(Fn(lambda _, x: x[:, -1]), (1, 8), "80GB", None, axis=1)


def test_decoding_needs_a_cache_and_no_optimizer():
    with pytest.raises(ValueError, match="optimizer=None"):
        summarize.training_memory(Attention(), (2, 8), decode=True)
    with pytest.raises(ValueError, match="returns a cache"):
        summarize.training_memory(nn.Linear(4, 4), (2, 8, 4), None, decode=True)
    with pytest.raises(ValueError, match=r"must be \(batch, length"):
        summarize.training_memory(nn.LSTM(4, 4), (2, 8, 4), None, decode=True)
