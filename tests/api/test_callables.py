import functools
import traceback

import pytest
import torch
from torch import nn

import summarize
from tests.models import summary

SHARED = nn.Linear(4, 3)


class Autoencoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = nn.Linear(8, 2), nn.Linear(2, 8)
        self.norm = nn.BatchNorm1d(2)

    def encode(self, x):
        return self.norm(self.encoder(x))

    def twice(self, x):
        return self(self(x))

    def forward(self, x):
        return self.decoder(self.encode(x))


def uses_a_global(x):
    return SHARED(x).relu()


def test_a_method_has_only_what_it_uses_under_the_models_own_paths():
    model = Autoencoder()
    s = summary(model.encode, (4, 8))
    assert (list(s), s.params, s.macs) == (["", "encoder", "norm"], 18 + 4, 64)
    assert s[""].type == "Autoencoder.encode"
    assert "24 more parameters" in s.notes[0]
    assert model.norm.num_batches_tracked == 0


def test_a_method_that_calls_its_model():
    s = summary(Autoencoder().twice, (4, 8))
    assert (s.params, s.macs) == (46, 2 * 128)
    assert s["autoencoder.encoder"].macs == 2 * 64


@pytest.mark.parametrize(
    ("function", "params", "macs"),
    [
        (uses_a_global, 15, 24),
        (lambda x, layer=SHARED: layer(x), 15, 24),
        (functools.partial(lambda layers, x: layers["a"](x), {"a": SHARED}), 15, 24),
        (lambda x: x @ SHARED.weight.T, 12, 24),
        (lambda x: x @ x.T, 0, 16),
        (torch.relu, 0, 0),
    ],
)
def test_functions(function, params, macs):
    s = summary(function, (2, 4))
    assert (s.params, s.macs) == (params, macs)


def test_generate():
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(n_embd=8, n_head=2, n_layer=1, vocab_size=50)
    model = transformers.GPT2LMHeadModel(config).eval()
    given = {"max_new_tokens": 3, "eos_token_id": None, "pad_token_id": 0}
    s = summary(model.generate, input_data=torch.ones(1, 4, dtype=torch.long), input_kwargs=given)
    assert (s.params, s.outputs[0].shape) == (model.num_parameters(), (1, 7))


def test_lightnings_example_input():
    model = Autoencoder()
    model.example_input_array = torch.rand(4, 8)
    assert summary(model).macs == 128
    assert summary(model, (2, 8)).macs == 64
    model.example_input_array = torch.rand(4, 9)
    s = summary(model)
    assert (s.params, s.macs) == (46, None)
    assert "With example_input_array, `encoder`" in s.notes[0]


def test_a_traceback_has_the_users_frames_and_one_of_ours():
    with pytest.raises(summarize.ForwardError) as caught:
        summary(Autoencoder(), (4, 9))
    text = "".join(traceback.format_exception(caught.value))
    assert "return self.norm(self.encoder(x))" in text.partition("ForwardError")[0]
    files = [line for line in text.splitlines() if line.startswith('  File "')]
    assert sum(summarize.__path__[0] in line for line in files) <= 1
    assert len(files) <= 6


@pytest.mark.parametrize(
    "line",
    [
        "print(summary(model, (2, 4)))",
        "summary(model, (2, 4))",
        "s = summary(model, input_size=(2, 4))",
        "print(summary(model, (2, 4) if model else None, depth=1))",
        "print(summary(model, (2, 4)).params)",
    ],
)
@pytest.mark.parametrize("mode", ["exec", "single"])
def test_it_is_shown_once(line, mode, capsys):
    exec(compile(line, "cell", mode), {"summary": summarize.summary, "model": SHARED})
    assert capsys.readouterr().out.count("Parameters") == 1


@pytest.mark.parametrize("by_name", [False, True])
def test_a_model_that_is_an_argument(by_name):
    def step(model, x):
        return model(x).sum()

    given = {"model": nn.Linear(8, 4), "x": torch.ones(2, 8)}
    s = summary(step, input_data=given if by_name else tuple(given.values()))
    assert (s.params, s["model"].macs, s.notes) == (36, 64, ())


def test_a_model_in_nested_containers():
    models = {"encoders": {"small": nn.Linear(8, 4)}}
    assert summary(lambda x: models["encoders"]["small"](x), (2, 8)).params == 36


def test_a_model_that_cannot_be_found_gets_a_note():
    getter = functools.cache(lambda: nn.Linear(8, 4))
    getter()
    s = summary(lambda x: getter()(x), (2, 8))
    assert (s.macs, "are not counted" in s.notes[0]) == (64, True)
    assert "does not use" not in " ".join(s.notes)


def test_a_model_inside_a_transform():
    s = summary(torch.vmap(nn.Linear(8, 4)), (2, 8))
    assert (s.params, s.macs) == (36, 64)
