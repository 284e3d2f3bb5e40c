import pytest

from quadlens import InputError, NotFound
from tests.indexer.rig import documents, indices
from tests.samples import clustered

VECTORS, _ = clustered(6, 16)


@pytest.fixture
def stocked(collection):
    """Six vectors, and a document of the user's own."""
    collection.add_vectors(VECTORS, metadata=[{"price": row} for row in range(6)])
    collection.engine.request("PUT", f"/{collection.name}/_doc/mine", {"price": 5}, params={"refresh": True})
    return collection


def test_by_id_and_filter_and_never_the_users_own_documents(stocked):
    for wrong in (["0", "absent"], ["0", "mine"]):
        with pytest.raises(NotFound, match="Nothing was deleted"):
            stocked.delete(wrong)
    for vague in ({}, {"filter": ""}, {"filter": "price:[1 TO"}):
        with pytest.raises(InputError):
            stocked.delete(**vague)
    assert stocked.delete([]) == stocked.delete(filter="price:99") == 0
    assert stocked.delete(["0", "0"]) == 1
    assert stocked.delete(["1", "2"], filter="price:>1") == 1
    assert stocked.delete(filter="price:>3") == 2
    assert set(documents(stocked)) == {"1", "3", "mine"}


def test_the_command_asks_first(stocked, cli):
    for words, question in [(["0"], "Delete 1 "), (["--filter", "price:>3"], "Delete 2 "), (["--all"], "its 7 ")]:
        for answer in ("n\n", "\n", ""):
            result = cli("delete", *words, input=answer)
            assert (result.exit_code, question in result.output) == (1, True)
    assert cli("delete").exit_code == cli("delete", "0", "--all").exit_code == 2
    assert len(documents(stocked)) == 7

    assert "1 removed" in cli("delete", "0", input="y\n").stdout
    assert "1 removed" in cli("delete", "1", "--yes").stdout
    assert cli("delete", "--all", input="y\n").exit_code == 0
    assert not indices(stocked)
    assert "no collection" in cli("delete", "--all", "--yes").output


def test_dropping_spares_a_collection_with_a_longer_name(stocked):
    neighbour = type(stocked)(f"{stocked.name}.2024", stocked.engine)
    neighbour.add_vectors(VECTORS)
    stocked.drop()
    assert indices(stocked) == indices(neighbour)
    assert len(neighbour.search(like="0").hits) == 5


def test_an_index_of_the_users_is_never_written_or_deleted(collection):
    engine = collection.engine
    engine.request("PUT", f"/{collection.name}/_doc/0", {"mine": True}, params={"refresh": True})
    try:
        for attempt in (collection.drop, collection.refit, lambda: collection.delete("0")):
            with pytest.raises(InputError, match="did not create"):
                attempt()
        with pytest.raises(InputError, match="did not create"):
            collection.add_vectors(VECTORS)
        assert documents(collection) == {"0": {"mine": True}}
        assert not indices(collection)
    finally:
        engine.request("DELETE", f"/{collection.name}")


def test_what_is_left_of_an_index_deleted_by_hand_can_go(stocked, cli):
    stocked.engine.request("DELETE", f"/{stocked.status()['index']}")
    assert cli("delete", "--all").exit_code == 0
    assert not indices(stocked)
