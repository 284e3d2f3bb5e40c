"""The one way to write documents: read them whole, revise them, and write back unless someone else has meanwhile."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import batched

from quadlens.errors import EngineError, QuadlensError
from quadlens.indexer.storage import bulk
from quadlens.indexer.storage.documents import Address, Document
from quadlens.indexer.storage.patience import is_conflict, retrying
from quadlens.indexer.storage.target import Target
from quadlens.schemas import fields

BATCH = 250
_ROUNDS = 10
_OUR_KEYS = fields.mapping("")["properties"].keys()

type Revise = Callable[[list[Document]], Iterable[bytes]]
type Refused = dict[Address, str]


class _Overtaken(Exception):
    """Some writes have to be made again."""


def rewrite(target: Target, addresses: Sequence[Address], revise: Revise, *, expect_empty: bool = False) -> Refused:
    """Give each address the source that `revise` returns for it, and return why any were left as they are.

    `NO_DOCUMENT` deletes. A document that someone else writes first is read and revised again.
    """
    refused: Refused = {}
    pending: dict[Address, EngineError] = {}

    def attempt() -> None:
        nonlocal pending
        is_blind = expect_empty and not pending
        documents = list(map(Document, addresses)) if is_blind else _read(target, [*pending] or addresses, refused)
        changes = [(old, new) for old, new in zip(documents, revise(documents), strict=True) if new != old.source]
        items = [_item(*change) for change in changes]
        contents = ((old.ours.get("content", ""), new) for old, new in changes)
        target.released.update(content for content, new in contents if content.encode() not in new)
        pending = {}
        target.has_removed |= any(not new for _, new in changes)
        for place, error in bulk.send(target.engine, target.name, items, is_alias=target.is_alias).items():
            if _is_about_values(error):
                refused[changes[place][0].address] = str(error)
            else:
                pending[changes[place][0].address] = error
        if pending:
            for error in {error.kinds: error for error in pending.values() if not is_conflict(error)}.values():
                target.recover(error)
            raise _Overtaken(next(iter(pending.values())))

    with suppress(_Overtaken):
        retrying(lambda error: isinstance(error, _Overtaken), _ROUNDS)(attempt)
    for error in (error for error in pending.values() if not is_conflict(error)):
        raise error
    return refused | dict.fromkeys(pending, "something else keeps writing it; the next run will try again")


def rewrite_all(
    target: Target, addresses: Iterable[Address], revise: Revise, advance: Callable[[int], object] = int
) -> Refused:
    """Do what `rewrite` does for any number of documents, and make the result visible."""

    def work(some: Sequence[Address]) -> tuple[int, Refused]:
        return len(some), rewrite(target, some, revise)

    refused: Refused = {}
    for count, left in bulk.concurrently(work, batched(addresses, BATCH)):
        refused |= left
        advance(count)
    target.index().refresh()
    return refused


def describe(refused: Refused) -> str:
    """Sum up the documents that could not be rewritten."""
    address, reason = next(iter(refused.items()))
    return f"Documents that could not be rewritten: {len(refused):,}, such as {address.id!r} ({reason})."


def insist(refused: Refused, outcome: str) -> None:
    """Raise if any document was refused."""
    if refused:
        raise QuadlensError(f"{outcome} {describe(refused)}")


def _read(target: Target, addresses: Sequence[Address], refused: Refused) -> list[Document]:
    documents = []
    for document in target.read_documents(addresses, refused):
        if isinstance(document.ours, dict) and fields.without_fit(document.ours).keys() <= _OUR_KEYS:
            documents.append(document)
        else:
            refused[document.address] = f"it has a field {fields.ROOT!r} of its own"
    return documents


def _item(old: Document, source: bytes) -> bytes:
    header = old.address.to_json() | old.version
    if not source:
        return bulk.action("delete", header)
    pipeline = {"pipeline": "_none"} if old.is_ingested else {}
    return bulk.action("index" if old.source else "create", header | pipeline, source)


def _is_about_values(error: EngineError) -> bool:
    """Whether the mapping refused the user's values, as opposed to the fields of an older fit."""
    return error.status == 400 and f"within [{fields.ROOT}]" not in str(error)
