import numpy as np
import pytest

from quadlens import Collection, InputError, NotFound
from tests.samples import PICTURES, Palette


@pytest.mark.parametrize(
    ("question", "cause"),
    [
        ({}, "nothing to search by"),
        ({"like": "1", "k": 0}, "k is 0"),
        ({"like": "1", "k": 2.5}, "whole number"),
        ({"like": "1", "k": 20, "offset": 990}, "results end at 1000"),
        ({"like": {"1": -1}}, "weight -1"),
        ({"unlike": "1"}, "unlike needs"),
        ({"like": "1", "crop": (0, 0, 5, 5)}, "exactly one image"),
        ({"like": "1", "strategy": "best"}, "no strategy 'best'"),
        ({"like": "1", "effort": 0}, "effort is 0"),
        ({"like": "1", "text": " "}, "blank"),
        ({"like": "1", "text": "a", "text_weight": 2}, "text_weight is 2"),
        ({"text": "a", "text_fields": "nope"}, "no field 'nope' to search"),
        ({"like": "1", "facet": "colour"}, "no field 'colour' to count. Choose from .*kind"),
        ({"like": "1", "sort": "colour:desc"}, "no field 'colour' to sort by"),
        ({"like": "1", "collapse": "colour"}, "no field 'colour' to collapse on"),
        ({"like": "1", "filter": "price:[1 TO"}, "filter is not valid"),
        ({"like": "1", "filter": "price:cheap"}, "filter is not valid"),
        ({"like": "1", "filter": "colour:red"}, "no field 'colour' to filter on"),
        ({"like": "1", "filter": {"term": {"colour": "red"}}}, "no field 'colour' to filter on"),
        ({"like": "1", "filter": '{"term": '}, "starts like JSON"),
        ({"like": "1", "filter": {"nope": {}}}, "filter is not valid"),
        ({"vector": np.ones(63)}, r"shape \(63,\).*dimension 64"),
        ({"vector": np.ones((2, 64))}, r"shape \(2, 64\)"),
        ({"vector": np.full(64, np.nan)}, "NaN"),
        ({"vector": np.zeros(64)}, "all zeros"),
        ({"vector": ["a"] * 64}, "real numbers"),
        ({"describe": "a shoe"}, "holds your own vectors"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_question_is_told_its_cause(shop, question, cause):
    with pytest.raises(InputError, match=cause):
        shop.collection.search(**question)


def test_an_unknown_id_or_collection_is_named(shop, engine):
    with pytest.raises(NotFound, match="no id 'nope'"):
        shop.collection.search(like=["1", "nope"])
    with pytest.raises(NotFound, match="no collection 'nope'"):
        Collection("nope", engine).search(like="1")
    with pytest.raises(InputError, match="cannot name a collection"):
        Collection("test-*", engine)


def test_a_picture_that_cannot_be_read_is_named(gallery):
    with pytest.raises(InputError, match=r"nope\.jpg: No such file"):
        gallery.search(image="nope.jpg")
    with pytest.raises(InputError, match=r"catalog\.csv"):
        gallery.search(image=PICTURES / "catalog.csv")


def test_another_embedder_is_refused_even_at_equal_dimension(gallery, engine):
    retrained = Palette()
    retrained.fingerprint = "2"
    with pytest.raises(InputError, match="cannot be compared"):
        Collection(gallery.name, engine, embedder=retrained).search(describe="red")


def test_describe_needs_a_model_that_reads_text(gallery, engine):
    blind = Palette()
    blind.embed_texts = None
    with pytest.raises(InputError, match="reads pictures only"):
        Collection(gallery.name, engine, embedder=blind).search(describe="red")
