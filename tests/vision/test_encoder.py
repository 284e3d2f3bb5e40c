import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image

from quadlens.errors import InputError, QuadlensError, UnreadableImage
from quadlens.vision import classic, device
from quadlens.vision.embedders import Job, load
from quadlens.vision.recipe import Recipe
from tests.vision.scenes import saved, scene


class Colours:
    name = "colours"
    fingerprint = "1"
    size = 8

    def embed_images(self, images):
        return [np.asarray(image.resize((2, 2))).ravel() for image in images]


def vector(encoder, source):
    return encoder.embed_pictures([encoder.decode(source)])[0]


def test_a_bad_file_never_shifts_another_result(tmp_path):
    encoder = load(Recipe("colours"), Colours())
    good = [saved(scene(seed, (20 + seed, 16))) for seed in range(60)]
    black = saved(Image.new("RGB", (8, 8)))  # to this model, a vector with no direction
    bad = [b"", good[0][:90], tmp_path / "gone.png", (tmp_path / "gone.png").read_bytes, black]
    rng = np.random.default_rng(0)
    jobs = [Job(bad[seed % 5]) if rng.random() < 0.5 else Job(lambda d=good[seed]: d, key=seed) for seed in range(60)]
    results = list(encoder.stream(jobs, thumbnails=True))
    assert [job for job, _ in results] == jobs
    for job, result in results:
        if job.key is None:
            assert isinstance(result, UnreadableImage)
        else:
            assert np.array_equal(result.vector, vector(encoder, good[job.key]))
            assert result.vector.dtype == np.float32
            assert np.linalg.norm(result.vector) == pytest.approx(1)
            assert (result.width, result.format) == (20 + job.key, "PNG")
            assert result.thumbnail.startswith("data:image/")


def test_a_stream_reads_only_a_little_ahead():
    data, numbers = saved(scene(0, (8, 8))), itertools.count()
    stream = load(Recipe("colours"), Colours()).stream((Job(data, key=n) for n in numbers), thumbnails=False)
    assert [job.key for job, _ in itertools.islice(stream, 1000)] == list(range(1000))
    stream.close()
    assert next(numbers) < 1300


def test_symmetric_vectors_ignore_turns_and_flips():
    plain, symmetric, image = load(Recipe("classic")), load(Recipe("classic", symmetric=True)), scene(0, (192, 192))
    for how in (Image.Transpose.ROTATE_90, Image.Transpose.FLIP_LEFT_RIGHT):
        assert vector(symmetric, image) @ vector(symmetric, image.transpose(how)) > 0.99999
        assert vector(plain, image) @ vector(plain, image.transpose(how)) < 0.9
    assert vector(symmetric, image) @ vector(symmetric, scene(1)) < 0.99


def test_the_fingerprint_follows_the_model_and_every_option():
    retrained = Colours()
    retrained.fingerprint = "2"
    recipes = [Recipe("colours"), Recipe("colours", symmetric=True), Recipe("colours", channels=[1])]
    encoders = [load(recipe, Colours()) for recipe in recipes] + [load(recipes[0], retrained)]
    assert len({encoder.fingerprint for encoder in encoders}) == 4
    assert load(recipes[0], Colours()).fingerprint == encoders[0].fingerprint


def test_an_installed_embedder_is_found_by_name(tmp_path, monkeypatch):
    (info := tmp_path / "lab-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: lab\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[quadlens.embedders]\nlab-colours = tests.vision.test_encoder:Colours\n")
    monkeypatch.syspath_prepend(tmp_path)
    encoder = load(Recipe("lab-colours"), trusted=False)
    assert encoder is load(Recipe("lab-colours"))
    assert encoder.fingerprint == load(Recipe("colours"), Colours()).fingerprint
    with pytest.raises(InputError, match=r"Unknown model.*siglip2.*lab-colours.*timm/NAME"):
        load(Recipe("tests.vision.test_encoder:Colours"), trusted=False)


def test_mistakes_are_named():
    class OneRow(Colours):
        def embed_images(self, images):
            return np.ones(5)

    with pytest.raises(InputError, match=r"shape \(5,\)"):
        vector(load(Recipe("colours"), OneRow()), scene(0))
    with pytest.raises(InputError, match="fingerprint, size, embed_images"):
        load(Recipe("colours"), object())
    with pytest.raises(InputError, match=r"pictures only.*siglip2"):
        load(Recipe("classic")).embed_texts(["a cat"])
    with pytest.raises(InputError, match="one to three"):
        Recipe(channels=(0, 1, 2, 3))


def test_classic_vectors_depend_on_their_picture_alone_on_any_thread():
    encoder = load(Recipe("classic"))
    images = [scene(0), scene(1), Image.new("RGB", (1, 1)), Image.new("RGB", (900, 2), "white")]
    together = encoder.embed_pictures([encoder.decode(image) for image in images])
    assert together.shape == (4, 1268)
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(together, list(pool.map(lambda image: vector(encoder, image), images)))


def test_gist_sees_where_stripes_are_and_which_way_they_run():
    pixels = np.full((64, 64, 3), 128, np.uint8)
    pixels[:16, 48:, 1] = 128 + 100 * np.sin(2 * np.pi * 0.3 * np.arange(16))

    def strongest(array):
        return np.unravel_index(classic.gist(Image.fromarray(array)).argmax(), (3, 20, 4, 4))

    assert strongest(pixels) == (1, 0, 0, 3)
    assert strongest(pixels.transpose(1, 0, 2)) == (1, 4, 3, 0)


class Cramped(torch.nn.Module):
    def __init__(self, room):
        super().__init__()
        self.room, self.failures = room, 0

    def forward(self, batch):
        if len(batch) > self.room:
            self.failures += 1
            raise torch.OutOfMemoryError("CUDA out of memory")
        return batch * 2


def test_running_out_of_memory_shrinks_the_batch_and_goes_on():
    network, rows = Cramped(room=3), np.arange(80, dtype=np.float32).reshape(40, 2)
    run = device.Runner(lambda *_: network)
    assert np.array_equal(run(list(rows)), rows * 2)
    failures = network.failures
    assert np.array_equal(run(list(rows)), rows * 2)
    assert network.failures == failures > 0
    with pytest.raises(QuadlensError, match="smaller model"):
        device.Runner(lambda *_: Cramped(room=0))(list(rows))


def test_overflow_in_16_bits_falls_back_to_32():
    run = device.Runner(lambda place, precision: lambda batch: batch.to(precision) * 1000, precision=torch.float16)
    assert run([np.float32([1000])]).tolist() == [[1e6]]
