"""A page of hits, with their places on the map."""

from functools import partial

from quadlens.collection import Collection
from quadlens.model import quadtree
from quadlens.query.question import MAX_DEPTH
from quadlens.query.session import Reader
from quadlens.schemas import fields
from quadlens.schemas.arrays import Json
from quadlens.server.explorer.cards import as_text, card, details
from quadlens.server.explorer.tiles import edition
from quadlens.server.explorer.view import View

PAGE = 30  # The ranking's first two bands


def page(collection: Collection, view: View, picture: bytes | None) -> Json:
    """Answer a view's question. With none, list what passes its filters."""
    return collection.read(partial(_page, collection, view, picture))


def _page(collection: Collection, view: View, picture: bytes | None, reader: Reader) -> Json:
    generation, filters = reader.generation, view.filters(reader)
    visual = bool(view.like or view.describe) or picture is not None
    ranked = visual or bool(view.text)
    size = max(1, min(PAGE, MAX_DEPTH - view.offset))
    result = collection.search(
        image=picture,
        like=view.like,
        # Until there is something to steer, an unwanted example is only left out.
        unlike=view.unlike if visual else None,
        exclude=view.unlike,
        describe=view.describe,
        text=view.text,
        filter=filters if visual else [generation.searchable, *filters],
        sort=None if ranked else fields.CONTENT,  # A hash: it shuffles, and the same way on every page.
        k=size,
        offset=view.offset,
        facet=view.facet,
        fields=["*"],
        explain=True,
    )

    examples = [*view.like, *view.unlike]
    sources = generation.sources(examples, {"includes": [fields.THUMBNAIL, view.label or fields.ID]})
    tagged = generation.sources([*examples, *(hit.id for hit in result.hits)], {"includes": [fields.TAGS]})

    def placed(id: str, source: Json) -> Json:
        tags = tagged.get(id, {}).get(fields.ROOT, {}).get("tags")
        return card(id, source, view.label) | {"place": quadtree.tile(max(tags, key=len)) if tags else None}

    return {
        "edition": edition(generation.manifest),
        "ranked": ranked,
        "total": reader.recent_count(filters),
        "more": len(result.hits) == size and view.offset + size < MAX_DEPTH,
        "hits": [
            placed(hit.id, hit.source) | {"score": hit.score if ranked else None, "details": details(hit.source)}
            for hit in result.hits
        ],
        "examples": [placed(id, source) for id, source in sources.items()],
        "probed": [quadtree.tile(tag) for tag in result.explain.cells] if result.explain else [],
        "scope": result.scope,
        "facets": {
            name: [{"value": as_text(bucket.value), "count": bucket.count} for bucket in buckets]
            for name, buckets in (result.facets or {}).items()
        },
    }
