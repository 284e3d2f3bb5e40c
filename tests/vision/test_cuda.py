"""The CUDA path against the CPU in 32 bits. The weights are random, so that nothing is downloaded."""

import numpy as np
import pytest
import timm
import torch
import transformers
from safetensors.torch import save_file

from quadlens.vision import device, embedders
from quadlens.vision.embedders import Job, load
from quadlens.vision.recipe import Recipe
from tests.vision.scenes import scene

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")

LAYERS = {"hidden_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 1024}
DISTINCT = 23


def save_siglip2(folder):
    config = transformers.SiglipConfig(text_config={"vocab_size": 256_000, **LAYERS}, vision_config=LAYERS)
    transformers.SiglipModel(config).save_pretrained(folder)
    transformers.SiglipImageProcessor().save_pretrained(folder)


def save_vit(folder):
    transformers.ViTModel(transformers.ViTConfig(**LAYERS)).save_pretrained(folder)
    transformers.ViTImageProcessor().save_pretrained(folder)


def save_resnet(folder):
    model = timm.create_model("resnet18")
    timm.models._hub.save_config_for_hf(model, folder / "config.json")
    save_file(model.state_dict(), folder / "model.safetensors")


@pytest.fixture
def check(request, tmp_path, monkeypatch):
    """Return a function that streams pictures with a fresh model, and holds each vector to the CPU's."""
    torch.manual_seed(0)
    getattr(request, "param", save_siglip2)(tmp_path)
    files = [tmp_path / f"{seed}.png" for seed in range(DISTINCT)]
    for seed, file in enumerate(files):
        scene(seed).save(file)

    def embed(count):
        monkeypatch.setattr(embedders, "_encoders", {})
        jobs = (Job(files[number % DISTINCT]) for number in range(count))
        return np.array([one.vector for _, one in load(Recipe(str(tmp_path))).stream(jobs, thumbnails=True)])

    with monkeypatch.context() as patch:
        patch.setattr(device, "best_device", lambda: torch.device("cpu"))
        patch.setattr(device, "fastest_precision", lambda _: torch.float32)
        expected = embed(DISTINCT)

    def check(count):
        cosines, own = embed(count) @ expected.T, np.arange(count) % DISTINCT
        assert cosines[np.arange(count), own].min() > 0.999
        assert np.array_equal(cosines.argmax(axis=1), own)

    return check


@pytest.mark.parametrize("check", [save_siglip2, save_vit, save_resnet], indirect=True)
@pytest.mark.parametrize("precision", [torch.bfloat16, torch.float16, torch.float32])
def test_each_picture_of_a_long_stream_gets_its_own_vector(check, precision, monkeypatch, caplog):
    monkeypatch.setattr(device, "fastest_precision", lambda _: precision)
    torch.cuda.reset_peak_memory_stats()
    check(1500)
    assert torch.cuda.max_memory_allocated() > torch.cuda.memory_allocated()
    assert not caplog.records


@pytest.mark.parametrize(("megabytes", "warning"), [(150, "going on with batches"), (1, "going on with the CPU")])
def test_a_full_gpu_slows_the_work_and_loses_none(check, megabytes, warning, caplog):
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_allocated() + megabytes * 2**20
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        check(400)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert warning in caplog.text
