"""The Python interface: a thin front over the indexer and the query."""

import os
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from numpy.typing import ArrayLike

from quadlens.indexer.attach.limits import DEFAULT_DOWNLOAD_BYTES, DEFAULT_DOWNLOAD_SECONDS
from quadlens.plugin.columns import blaming
from quadlens.plugin.connection import Client, Engine, connect
from quadlens.plugin.generation import Follower, Generation
from quadlens.query.cache import disk
from quadlens.query.cache.cache import Cache
from quadlens.query.examples import Embeddings, checked_queries
from quadlens.query.question import Examples, Filters, Picture, Question, Strategy, listed
from quadlens.query.results import Result
from quadlens.query.search import Search
from quadlens.query.session import Reader, source_filter
from quadlens.schemas.arrays import Json, Metric
from quadlens.schemas.manifest import check_name
from quadlens.vision.recipe import DEFAULT_MAX_PIXELS

if TYPE_CHECKING:
    from quadlens.indexer.attach.attached import Attached
    from quadlens.indexer.metadata.sources import Source
    from quadlens.indexer.owned import Owned
    from quadlens.indexer.report import Report
    from quadlens.indexer.storage.target import Target
    from quadlens.query.duplicates.find import Group
    from quadlens.query.evaluation import Measurement
    from quadlens.vision.embedders import Embedder


class Collection:
    """Images or vectors with their metadata, searchable by looks. Safe to share between threads.

    `client` is None for the local engine, a URL, an `elasticsearch.Elasticsearch`, or what `connect` returns.
    `embedder` is a model of your own. `scripts=False` scores in the client even where the engine could.
    `cache=False` keeps a process that searches often from copying the collection to this machine.
    """

    def __init__(
        self,
        name: str,
        client: Client = None,
        *,
        embedder: Embedder | None = None,
        scripts: bool = True,
        cache: bool = True,
    ):
        self.name = check_name(name)
        self._client = client
        self._embeddings = Embeddings(embedder)
        self._scripts = scripts
        self._may_cache = cache
        self._reader: Reader | None = None

    def __repr__(self) -> str:
        return f"Collection({self.name!r})"

    @cached_property
    def engine(self) -> Engine:
        """The connection, made on first use."""
        return connect(self._client)

    def add_images(
        self,
        folder: str | os.PathLike[str],
        metadata: Source | None = None,
        *,
        model: str | None = None,
        symmetric: bool | None = None,
        channels: Sequence[int] | None = None,
        thumbnails: bool | None = None,
        exclude: str | Sequence[str] = (),
        frames: Literal["first", "all"] = "first",
        gps: bool = False,
        max_pixels: int = DEFAULT_MAX_PIXELS,
        prune: bool = False,
        force: bool = False,
        new_folder: bool = False,
        shard: str | tuple[int, int] | None = None,
        shards: int | None = None,
    ) -> Report:
        """Index a folder's pictures, or bring them up to date. They are searchable when this returns."""
        from quadlens.indexer.folder import Options, add_images
        from quadlens.indexer.scan import checked_folder

        path, options = checked_folder(folder), Options(**_keywords(locals(), Options))
        return self._write(lambda target: add_images(target, path, options))

    def add_vectors(
        self,
        matrix: ArrayLike | os.PathLike[str],
        ids: Iterable[object] | None = None,
        metadata: Source | None = None,
        metric: Metric | None = None,
        *,
        shard: str | tuple[int, int] | None = None,
        shards: int | None = None,
    ) -> Report:
        """Index the rows of an `(n, d)` array or `.npy` file. A new collection's metric defaults to cosine."""
        from quadlens.indexer.matrix import add_vectors
        from quadlens.indexer.owned import Part

        return self._write(lambda target: add_vectors(target, matrix, ids, metadata, metric, Part.parse(shard), shards))

    def attach(
        self,
        *,
        image_field: str | None = None,
        vector_field: str | None = None,
        root: str | os.PathLike[str] | None = None,
        allow_host: str | Sequence[str] = (),
        max_bytes: int = DEFAULT_DOWNLOAD_BYTES,
        timeout: float = DEFAULT_DOWNLOAD_SECONDS,
        model: str | None = None,
        symmetric: bool | None = None,
        channels: Sequence[int] | None = None,
        thumbnails: bool | None = None,
        max_pixels: int = DEFAULT_MAX_PIXELS,
        metric: Metric | None = None,
    ) -> Report:
        """Add search in place to your own index of this name, or bring it up to date. See docs/attach.md."""
        from quadlens.indexer.attach.sync import Options, attach

        options = Options(**_keywords(locals(), Options))
        return self._write_in_place(lambda target: attach(target, options))

    def detach(self) -> int:
        """Remove what `attach` added, and return from how many documents."""
        from quadlens.indexer.attach.undo import detach

        self.unload()
        return self._write_in_place(detach)

    def search(
        self,
        *,
        image: Examples[Picture] = None,
        like: Examples[str] = None,
        unlike: Examples[str] = None,
        exclude: str | Sequence[str] | None = None,
        describe: Examples[str] = None,
        vector: ArrayLike | None = None,
        crop: tuple[int, int, int, int] | None = None,
        text: str | None = None,
        text_fields: str | Sequence[str] | None = None,
        text_weight: float = 0.5,
        filter: Filters = None,
        k: int = 10,
        offset: int = 0,
        min_score: float | None = None,
        collapse: str | None = None,
        per_look: int | None = None,
        facet: str | Sequence[str] | None = None,
        looks: bool = False,
        look_depth: int | None = None,
        sort: str | None = None,
        within: int | None = None,
        fields: str | Sequence[str] | None = None,
        strategy: Strategy = "landmark",
        effort: float = 1.0,
        explain: bool = False,
    ) -> Result:
        """Find the `k` best matches for any mix of examples, text and filters. docs/searching.md has each keyword."""
        question = Question(**_keywords(locals(), Question))
        return self.read(lambda reader: Search(reader, question, self._embeddings).run())

    def request(self, **keywords: Any) -> Json:
        """Return the body of a `_search` on this collection that answers a plain similarity `search`."""
        question = Question(**keywords)
        return self.read(lambda reader: Search(reader, question, self._embeddings).request())

    def search_many(
        self,
        matrix: ArrayLike,
        k: int = 10,
        *,
        filter: Filters = None,
        effort: float = 1.0,
        fields: str | Sequence[str] | None = None,
    ) -> list[Result]:
        """Return a result for each row of an `(n, d)` array."""
        from quadlens.query.batch import search_many

        Question(vector=matrix, k=k, effort=effort)
        source = source_filter(None if fields is None else listed(fields))

        def search_one(vector: ArrayLike) -> Result:
            return self.search(vector=vector, k=k, filter=filter, effort=effort, fields=fields)

        def search_all(reader: Reader) -> list[Result]:
            queries, filters = checked_queries(matrix, reader.generation.manifest), reader.columns.filters(filter)
            with blaming(filters):
                return search_many(reader, queries, k, filters, effort, source, search_one)

        return self.read(search_all)

    def preload(self, filter: Filters = None, *, max_age: float = 0) -> int:
        """Cache the documents that pass now, for searches with this same filter, and return their number.

        A search first asks the engine whether they have changed, unless it has said no in the last `max_age` seconds.
        """

        def load(reader: Reader) -> int:
            filters = reader.columns.filters(filter)
            with blaming(filters):
                return self._cache.preload(filters, max_age)

        return self.read(load)

    def unload(self) -> None:
        """Free the cache's memory. Its files stay, for the next process."""
        self._cache.unload()

    def duplicates(
        self,
        *,
        min_score: float | None = None,
        filter: Filters = None,
        verify: bool = False,
        root: str | os.PathLike[str] | None = None,
        fields: str | Sequence[str] | None = None,
    ) -> list[Group]:
        """Return groups of copies, largest first, each led by the one to keep.

        The files themselves are compared, unless `min_score` is given without `verify`. `root` is where those of an
        attached index are.
        """
        from quadlens.indexer.scan import checked_folder
        from quadlens.indexer.sources import registered_folders
        from quadlens.indexer.storage.ledger import Ledger
        from quadlens.query.duplicates.find import find_duplicates

        source = source_filter(None if fields is None else listed(fields))
        top = None if root is None else checked_folder(root)

        def find(reader: Reader) -> list[Group]:
            manifest = reader.generation.manifest
            has_folders = manifest.embedder and not manifest.field
            folders = registered_folders(Ledger(self.engine, self.name)) if has_folders else {}
            return find_duplicates(
                reader, folders, top, min_score=min_score, verify=verify, filter=filter, source=source
            )

        return self.read(find)

    def evaluate(
        self,
        *,
        k: int = 10,
        queries: int = 100,
        strategies: Strategy | Sequence[Strategy] = ("landmark", "window", "distance", "exact"),
        efforts: float | Sequence[float] = (0.25, 0.5, 1, 2, 4),
        filter: Filters = None,
    ) -> list[Measurement]:
        """Measure recall, NDCG and latency against exact search, asking with some of the collection's own entries."""
        from quadlens.query.evaluation import evaluate

        # A cache that started half way would be measured for some settings and not for others.
        asked = (
            self if self._cache.has_started else Collection(self.name, self.engine, scripts=self._scripts, cache=False)
        )
        return self.read(
            lambda reader: evaluate(reader, asked.search, k, queries, listed(strategies), listed(efforts), filter)
        )

    def status(self) -> Json:
        """Return counts, size, model, cell balance, drift and the state of the cache."""
        from quadlens.indexer.status import status

        self._follower.reload()
        return self._follower.read(lambda generation: status(generation) | self._cache.status(generation))

    def refit(self, *, shards: int | None = None) -> None:
        """Fit afresh from the stored vectors. Searches and writes go on meanwhile."""
        from quadlens.indexer.attach.refit import refit as refit_in_place
        from quadlens.indexer.refit import refit

        if self._follower.reload().manifest.refits_in_place:
            self._write_in_place(lambda target: refit_in_place(target, shards))
        else:
            self._write(lambda target: refit(target, shards=shards))

    def store_template(self, *, effort: float = 1.0) -> str:
        """Store the search template of docs/bare-cluster.md and return its id. Each refit then renews it."""
        from quadlens.indexer import template

        self._follower.forget()
        return self._follower.read(lambda generation: template.install(generation, effort))

    def remove_template(self) -> bool:
        """Delete the search template, and return whether there was one."""
        from quadlens.indexer import template
        from quadlens.indexer.storage.ledger import Ledger

        return template.remove(Ledger(self.engine, self._follower.current().manifest.collection))

    def select(self, ids: str | Iterable[str] | None = None, *, filter: Filters = None) -> list[str]:
        """Return the ids that `delete` would remove."""
        from quadlens.indexer.removal import select

        stored = Follower(self.engine, self.name, as_stored=True)
        return list(stored.read(lambda generation: select(generation, _ids(ids), filter)).values())

    def delete(self, ids: str | Iterable[str] | None = None, *, filter: Filters = None) -> int:
        """Remove entries by id, by filter or both, and return how many. Their files are not touched."""
        from quadlens.indexer.removal import delete

        return self._write(lambda target: delete(target, _ids(ids), filter))

    def drop_columns(self, names: str | Sequence[str]) -> int:
        """Remove columns of metadata from every entry, and return from how many."""
        from quadlens.indexer.removal import drop_columns

        return self._write(lambda target: drop_columns(target, listed(names)))

    def drop(self) -> None:
        """Delete the whole collection."""
        from quadlens.indexer.removal import drop

        self.unload()
        self._write(drop)

    def read[T](self, reading: Callable[[Reader], T]) -> T:
        """Run a function on the current generation, and again if a refit overtakes it. For quadlens's own servers."""
        return self._follower.read(lambda generation: reading(self._reader_of(generation)))

    @cached_property
    def _follower(self) -> Follower:
        return Follower(self.engine, self.name)

    @cached_property
    def _cache(self) -> Cache:
        return Cache(self._follower, is_on=self._may_cache)

    def _reader_of(self, generation: Generation) -> Reader:
        reader = self._reader
        if reader is None or reader.generation is not generation:
            reader = self._reader = Reader(generation, self._cache, scripts=reader.scripts if reader else self._scripts)
        return reader

    def _write[T](self, writing: Callable[[Owned], T]) -> T:
        from quadlens.indexer.owned import Owned

        return self._written(Owned(self.engine, self.name, self._embeddings.custom), writing)

    def _write_in_place[T](self, writing: Callable[[Attached], T]) -> T:
        from quadlens.indexer.attach.attached import Attached

        return self._written(Attached(self.engine, self.name, self._embeddings.custom), writing)

    def _written[K: Target, T](self, target: K, writing: Callable[[K], T]) -> T:
        try:
            return writing(target)
        finally:
            self._follower.forget()  # This also has the cache catch up, whatever its `max_age`.
            if target.has_removed:  # No process may be running to notice, and take it out of the files.
                disk.remove(target.name)


def _ids(given: str | Iterable[str] | None) -> list[str] | None:
    return None if given is None else [given] if isinstance(given, str) else [str(id) for id in given]


def _keywords(arguments: dict[str, Any], options: Any) -> dict[str, Any]:
    """Pick a method's arguments that are fields of a dataclass. Spelling them out in the method serves editors."""
    return {name: arguments[name] for name in options.__dataclass_fields__}
