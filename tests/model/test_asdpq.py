import faiss
import numpy as np
import pytest

from quadlens.model.asdpq import ESCAPE, Asdpq, adc
from tests.samples import clustered


@pytest.fixture(scope="module")
def vectors():
    return clustered(4000, 16)[0]


@pytest.fixture(scope="module")
def quantizer(vectors):
    return Asdpq.fit(vectors[:3000], 4, np.random.default_rng(0))


def errors(vectors, codewords):
    return ((vectors[:, :, None] - codewords) ** 2).sum(axis=1).min(axis=1)


def test_each_pair_keeps_whichever_of_its_two_encodings_errs_less(quantizer, vectors):
    held_out = vectors[3000:]
    codes = quantizer.encode(held_out)
    achieved = ((held_out - quantizer.decode(codes)) ** 2).reshape(-1, 2, 8).sum(axis=2)
    for pair, values in enumerate(np.split(held_out, 2, axis=1)):
        first, second = quantizer.fine[pair]
        fine = errors(values[:, :4], first[:, :ESCAPE]) + errors(values[:, 4:], second)
        coarse = errors(values, quantizer.coarse[pair])
        np.testing.assert_allclose(achieved[:, pair], np.minimum(fine, coarse), atol=1e-4)
        clear = abs(fine - coarse) > 1e-4
        assert np.array_equal((codes[:, 2 * pair] >= ESCAPE)[clear], (coarse < fine)[clear])
    assert {ESCAPE, ESCAPE + 1} <= set(codes[:, 0::2].ravel()), "both halves of the coarse codebook are in use"


def test_a_table_sums_to_the_inner_product_with_the_decoded_vector(quantizer, vectors):
    codes = quantizer.encode(vectors)
    np.testing.assert_allclose(adc(quantizer.table(vectors[0]), codes), quantizer.decode(codes) @ vectors[0], atol=1e-4)


def test_errs_less_than_faiss_pq_of_the_same_size(quantizer, vectors):
    plain = faiss.ProductQuantizer(16, 4, 8)
    plain.cp.min_points_per_centroid = 1
    plain.train(vectors[:3000])
    held_out = vectors[3000:]
    theirs = ((held_out - plain.decode(plain.compute_codes(held_out))) ** 2).sum()
    assert ((held_out - quantizer.decode(quantizer.encode(held_out))) ** 2).sum() < theirs
