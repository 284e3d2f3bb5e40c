"""The server's models: loaded once, and run on whatever has queued up meanwhile."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from quadlens.errors import InputError
from quadlens.query.examples import Embeddings
from quadlens.schemas.arrays import Floats
from quadlens.schemas.manifest import Manifest
from quadlens.server.limits import MAX_DESCRIPTION, MAX_PIXELS
from quadlens.vision.stored import encoder_for

if TYPE_CHECKING:
    from quadlens.vision.embedders import Embedder, Encoder

_LARGEST_BATCH = 16


class Batcher:
    """Turns calls from many threads into batches. A lone call waits for no company."""

    def __init__(self, embed: Callable[[Sequence[Any]], Floats], worker: ThreadPoolExecutor):
        self._embed = embed
        self._worker = worker
        self._waiting: deque[tuple[Any, Future[Floats]]] = deque()

    def __call__(self, example: Any) -> Floats:
        """Return one example's vector."""
        future: Future[Floats] = Future()
        self._waiting.append((example, future))
        self._worker.submit(self._take_batch)
        return future.result()

    def _take_batch(self) -> None:
        if self._waiting:
            self._run([self._waiting.popleft() for _ in range(min(len(self._waiting), _LARGEST_BATCH))])

    def _run(self, batch: list[tuple[Any, Future[Floats]]]) -> None:
        try:
            vectors = self._embed([example for example, _ in batch])
        except Exception as error:
            if len(batch) == 1:
                batch[0][1].set_exception(error)
            else:
                for one in batch:  # One caller's bad example must not fail the others.
                    self._run([one])
        else:
            for (_, future), vector in zip(batch, vectors, strict=True):
                future.set_result(vector.copy())  # A remembered row would keep its whole batch alive.


class _Model:
    def __init__(self, encoder: Encoder, worker: ThreadPoolExecutor):
        self.encoder = encoder
        self.texts = Batcher(encoder.embed_texts, worker)
        self.pictures = Batcher(encoder.embed_pictures, worker)


class WarmEmbeddings(Embeddings):
    """Embeds in batches, within the server's limits."""

    def __init__(self, custom: Embedder | None = None):
        super().__init__(custom)
        self._models: dict[str | None, _Model] = {}
        # Just one thread, because torch keeps a pool of threads and memory for each that calls it.
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="quadlens-embed")

    def warm_up(self, manifest: Manifest) -> None:
        """Load a collection's model now. Its networks are built when they first run."""
        from PIL import Image

        self.of_picture(manifest, Image.radial_gradient("L"), None)
        if self._model(manifest).encoder.reads_text:
            self.of_text(manifest, "a picture")

    def _embed_text(self, manifest: Manifest, text: str) -> Floats:
        if len(text) > MAX_DESCRIPTION:
            raise InputError(f"The description is over {MAX_DESCRIPTION:,} characters long. Use a sentence or two.")
        return self._model(manifest).texts(text)

    def _embed_picture(self, manifest: Manifest, source: Any, crop: tuple[int, int, int, int] | None) -> Floats:
        model = self._model(manifest)
        return model.pictures(model.encoder.decode(source, crop=crop, max_pixels=MAX_PIXELS))

    def _model(self, manifest: Manifest) -> _Model:
        return self._models.get(manifest.fingerprint) or self._models.setdefault(
            manifest.fingerprint, _Model(encoder_for(manifest, self.custom), self._worker)
        )
