"""Our vectors against each library's own pipeline, in 32 bits."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file

from quadlens.errors import InputError
from quadlens.schemas.manifest import Manifest
from quadlens.vision import device, embedders
from quadlens.vision.embedders import load
from quadlens.vision.recipe import HUB_SHORTHANDS, Recipe
from quadlens.vision.stored import encoder_for
from quadlens.vision.weights import ModelFiles
from tests.vision.scenes import scene

IMAGES = [scene(0, (400, 300)), scene(1, (150, 211))]
TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
TINY_VISION = {**TINY, "image_size": 224, "patch_size": 56}


@pytest.fixture(autouse=True)
def fresh_encoders(monkeypatch):
    monkeypatch.setattr(embedders, "_encoders", {})
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def ours(model, images=IMAGES, *, whole=False):
    """Embed with the publisher's own preprocessing, unless `whole`."""
    encoder = load(Recipe(str(model), whole=whole))
    return encoder.embed_pictures([encoder.decode(image) for image in images])


def agreement(vectors, reference):
    return (vectors * torch.nn.functional.normalize(reference).numpy()).sum(axis=1).min()


def folder_of(model):
    load(Recipe(model))
    return ModelFiles(HUB_SHORTHANDS[model], may_download=True).folder


def test_siglip2_agrees_with_transformers(monkeypatch):
    name, texts = HUB_SHORTHANDS["siglip2"], ["A Red Kite über Zürich", "shapes " * 100]
    model, processor = transformers.AutoModel.from_pretrained(name), transformers.AutoProcessor.from_pretrained(name)
    lowered = [text.lower() for text in texts]
    inputs = processor(IMAGES, lowered, padding="max_length", max_length=64, truncation=True, return_tensors="pt")
    reference = model(input_ids=inputs.input_ids, pixel_values=inputs.pixel_values)
    assert agreement(load(Recipe()).embed_texts(texts), reference.text_embeds) > 0.99999
    # 16 bits are emulated where the hardware lacks them, which is slow, so they get one picture.
    for precision, count, least in [(torch.float32, 2, 0.9999), (torch.bfloat16, 1, 0.999)]:
        embedders._encoders.clear()
        monkeypatch.setattr(device, "fastest_precision", lambda _, precision=precision: precision)
        assert agreement(ours("siglip2", IMAGES[:count]), reference.image_embeds[:count]) > least


def test_dinov2_agrees_with_transformers(capfd):
    vectors = ours("dinov2")
    capfd.readouterr()
    embedders._encoders.clear()
    ours("dinov2", IMAGES[:1])
    assert capfd.readouterr().err == ""
    folder = folder_of("dinov2")
    inputs = transformers.AutoImageProcessor.from_pretrained(folder)(IMAGES, return_tensors="pt")
    assert agreement(vectors, transformers.AutoModel.from_pretrained(folder)(**inputs).pooler_output) > 0.999


@pytest.mark.parametrize("name", ["resnet18", "timm/resnet18"])
def test_resnet18_agrees_with_timm(name):
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    assert agreement(ours(name), model(torch.stack([transform(image) for image in IMAGES]))) > 0.998


def test_a_torchvision_model_agrees_with_torchvision(monkeypatch):
    # Its download is replaced by timm's weights for the same architecture.
    state = load_file(folder_of("resnet18") / "model.safetensors")
    monkeypatch.setattr(torchvision.models._api, "load_state_dict_from_url", lambda *_, **__: state)
    weights = torchvision.models.ResNet18_Weights.DEFAULT
    model = torchvision.models.resnet18(weights=weights).eval()
    model.fc = torch.nn.Identity()
    reference = model(torch.stack([weights.transforms()(image) for image in IMAGES]))
    assert agreement(ours("torchvision/resnet18"), reference) > 0.998


@pytest.fixture
def classifier(tmp_path):
    model = transformers.ViTForImageClassification(transformers.ViTConfig(**TINY_VISION)).eval()
    model.save_pretrained(tmp_path)
    transformers.ViTImageProcessor().save_pretrained(tmp_path)
    return model


def test_a_fine_tuned_classifier_gives_what_its_head_reads(classifier, tmp_path):
    inputs = transformers.ViTImageProcessor()(IMAGES, return_tensors="pt")
    assert agreement(ours(tmp_path), classifier.vit(**inputs).last_hidden_state[:, 0]) > 0.9999


@pytest.mark.parametrize("model", ["resnet18", "dinov2"])
def test_a_panorama_is_seen_whole(model):
    panoramas = [scene(seed, (1800, 300)) for seed in (1, 2)]
    for panorama in panoramas:
        panorama.paste(scene(0, (400, 300)), (700, 0))
    assert np.dot(*ours(model, panoramas)) > 0.9999
    assert np.dot(*ours(model, panoramas, whole=True)) < 0.99


def test_a_model_that_crops_nothing_sees_the_same_either_way(classifier, tmp_path):
    assert (ours(tmp_path) * ours(tmp_path, whole=True)).sum(axis=1).min() > 0.9999


@pytest.mark.parametrize(
    ("model", "fingerprint", "whole"),
    [
        ("resnet18", "0324109149573c90519c72da8e2ac5ee", False),
        ("dinov2", "cc758fc7eb4ded37763a0c997e812e08", False),
        ("siglip2", "1d85db9dcb64b918c83f98689bc721e2", True),
    ],
)
def test_a_collection_of_release_0_1_keeps_its_preprocessing(model, fingerprint, whole):
    embedder = {"model": model, "symmetric": False, "channels": None}
    encoder = encoder_for(Manifest("old", "", "", "cosine", 1, embedder, fingerprint))
    assert (encoder.fingerprint, encoder.recipe.whole) == (fingerprint, whole)
    assert encoder_for(None, model=model).recipe.whole


def test_a_clip_model_reads_text(tmp_path):
    tokenizer = transformers.CLIPTokenizer(
        vocab={"a</w>": 0, "b</w>": 1, "c</w>": 2, "<|startoftext|>": 3, "<|endoftext|>": 4}, merges=[]
    )
    text_config = {**TINY, "vocab_size": 5, "bos_token_id": 3, "eos_token_id": 4}
    model = transformers.CLIPModel(transformers.CLIPConfig(text_config=text_config, vision_config=TINY_VISION)).eval()
    processor, texts = transformers.CLIPImageProcessor(), ["a", "b c a"]
    for part in (model, transformers.CLIPProcessor(processor, tokenizer)):
        part.save_pretrained(tmp_path)
    reference = model(**processor(IMAGES, return_tensors="pt"), **tokenizer(texts, padding=True, return_tensors="pt"))
    assert agreement(ours(tmp_path), reference.image_embeds) > 0.999
    assert agreement(load(Recipe(str(tmp_path))).embed_texts(texts), reference.text_embeds) > 0.9999


def test_a_model_folder_cannot_bring_code(classifier, tmp_path):
    expected = ours(tmp_path)
    (tmp_path / "own.py").write_text("raise SystemExit('this ran')")
    config = json.loads((tmp_path / "config.json").read_text())
    config["auto_map"] = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    config["attn_implementation"] = config["_attn_implementation_internal"] = "own"
    (tmp_path / "config.json").write_text(json.dumps(config))
    embedders._encoders.clear()
    assert np.array_equal(ours(tmp_path), expected)

    (tmp_path / "config.json").write_text(json.dumps({**config, "model_type": "own"}))
    embedders._encoders.clear()
    with pytest.raises(InputError, match="own embedder"):
        ours(tmp_path)

    (tmp_path / "model.safetensors").rename(tmp_path / "pytorch_model.bin")
    embedders._encoders.clear()
    with pytest.raises(InputError, match="pickled weights are never loaded"):
        ours(tmp_path)


def test_damaged_weights_are_named(tmp_path):
    shutil.copy(folder_of("resnet18") / "config.json", tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"half a download")
    with pytest.raises(InputError, match="Cannot load the model's weights"):
        ours(tmp_path)


def test_a_stored_name_starts_no_download():
    with pytest.raises(InputError, match="hf download someone/something"):
        load(Recipe("someone/something"), trusted=False)


@pytest.mark.parametrize("name", ["nonsense", "", "a/b/c", "/no/such/folder", "timm/nonsense", "torchvision/nonsense"])
def test_an_unknown_model_is_refused(name):
    with pytest.raises(InputError):
        load(Recipe(name))


def test_the_fingerprint_follows_the_weights_and_not_the_folder(tmp_path, monkeypatch):
    shutil.copytree(folder_of("resnet18"), tmp_path / "copy")
    monkeypatch.chdir(tmp_path)
    recipe = Recipe("copy")
    assert recipe.model == str((tmp_path / "copy").resolve())
    assert load(recipe).fingerprint == load(Recipe("resnet18")).fingerprint

    state = {key: tensor.clone() for key, tensor in load_file("copy/model.safetensors").items()}
    state["layer3.0.conv1.weight"][7, 7, 1, 1] += 1
    save_file(state, "copy/model.safetensors")
    embedders._encoders.clear()
    assert load(recipe).fingerprint != load(Recipe("resnet18")).fingerprint


@pytest.mark.parametrize("model", ["resnet18", "dinov2"])
def test_extreme_shapes_embed(model):
    vectors = ours(model, [Image.new("RGB", size, "teal") for size in [(1, 1), (3, 3), (60_000, 1)]])
    assert (vectors @ vectors[0]).min() > 0.99


def test_a_cached_model_needs_no_network_and_no_transformers_and_is_silent():
    load(Recipe())
    code = """
import sys
def offline(event, _):
    assert event not in ("socket.connect", "socket.getaddrinfo")
sys.addaudithook(offline)
from PIL import Image
from quadlens.vision.embedders import load
from quadlens.vision.recipe import Recipe
encoder = load(Recipe(), trusted=False)
assert "torch" not in sys.modules
colours = encoder.embed_pictures([encoder.decode(Image.new("RGB", (9, 9), name)) for name in ("red", "blue")])
print((colours @ encoder.embed_texts(["Blue"])[0]).argmax(), "transformers" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("1 False\n", "")
