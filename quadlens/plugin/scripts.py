"""The Painless scripts, and their parameters.

They are inline, so they need no cluster privilege, and use only what both engines allow. A table
travels as one String, which parses and indexes far quicker than a list of numbers. No source depends
on a collection, since engines compile only a few dozen scripts in five minutes.
"""

import math

import numpy as np

from quadlens.model.codec import Codec, Probe
from quadlens.schemas import fields, vectors
from quadlens.schemas.arrays import Floats, Ints, Json

# A table's characters start above the quotation mark and, when its precision allows, end in one-byte UTF-8.
_FIRST, _LAST_ASCII, _LAST = 0x23, 0x7F, 0xD7FF
# The rounding noise allowed in a sum of table entries, as a share of the squared distance to a landmark.
_TOLERANCE = 0.04
_ZERO_LEVEL = _FIRST + vectors.MAX_LEVEL


def _one_line(source: str) -> str:
    return " ".join(source.split())


# Reads model.codec.HEADER and model.asdpq's pairs, as Probe.estimate does.
_ESTIMATE = """
    BytesRef code = doc[(String) params.code].value;
    byte[] bytes = code.bytes;
    int at = code.offset;
    int end = at + code.length;

    String landmarks = params.landmarks;
    int landmark = %(first)d + ((bytes[at] & 255) | (bytes[at + 1] & 255) << 8);
    int low = 0;
    int high = landmarks.length() - 1;
    while (low < high) {
        int middle = (low + high) >> 1;
        if (landmarks.charAt(middle) < landmark) { low = middle + 1; } else { high = middle; }
    }
    float constant = Float.intBitsToFloat(
        (bytes[at + 2] & 255) | (bytes[at + 3] & 255) << 8 | (bytes[at + 4] & 255) << 16 | bytes[at + 5] << 24);

    String table = params.table;
    int sum = 0;
    int row = 0;
    for (at += 6; at < end; at += 2) {
        int first = bytes[at] & 255;
        int second = bytes[at + 1] & 255;
        if (first < 254) {
            sum += table.charAt(row + first) + table.charAt(row + 256 + second);
        } else {
            sum += table.charAt(row + 512 + (first - 254 << 8 | second)) + %(first)d;
        }
        row += 1024;
    }

    List terms = params.terms;
    double estimate = ((double) terms.get(low) + constant + sum * (double) params.step) / (double) params.unit;
    return estimate < 0 ? 1 - estimate : 1 / (1 + estimate);
"""
_ADC = _one_line(_ESTIMATE % {"first": _FIRST})

# Reads schemas.vectors' stored form. The query comes in one of the two forms below.
_DISTANCE = """
    BytesRef vector = doc['%(vector)s'].value;
    byte[] bytes = vector.bytes;
    int at = vector.offset;
    %(open)s
    double ratio = Math.scalb(1.0, (bytes[at] & 255 | bytes[at + 1] << 8) - exponent);
    double sum = 0;
    for (int i = 0; i < dimension; i++) {
        at += 2;
        double gap = (bytes[at] & 255 | bytes[at + 1] << 8) * ratio - (%(level)s);
        sum += gap * gap;
    }
    return 1 / (1 + sum * %(weight)s);
"""
_QUERY_AS_TEXT = {
    "open": """
        String query = params.query;
        int exponent = (int) params.exponent;
        int dimension = query.length();
    """,
    "level": f"query.charAt(i) - {_ZERO_LEVEL}",
    "weight": "(double) params.weight",
}
_QUERY_AS_STORED = {
    "open": """
        byte[] query = Base64.getDecoder().decode((String) params.query);
        if (query.length != vector.length) {
            throw new IllegalArgumentException('The example holds no vector of this collection.');
        }
        int exponent = query[0] & 255 | query[1] << 8;
        int dimension = (query.length >> 1) - 1;
    """,
    "level": "query[2 * i + 2] & 255 | query[2 * i + 3] << 8",
    "weight": "Math.scalb((double) params.weight, 2 * exponent)",
}
_EXACT = _one_line(_DISTANCE % {"vector": fields.VECTOR, **_QUERY_AS_TEXT})
_EXACT_TO_STORED = _one_line(_DISTANCE % {"vector": fields.VECTOR, **_QUERY_AS_STORED})


def adc(probe: Probe, cells: Ints, generation: str) -> Json:
    """Return the script that ranks the documents of `cells` by their codes.

    With e the estimate over the codec's residual, the score is 1 / (1 + e), or 1 - e when e is negative.
    """
    levels, step, offset = _round_table(probe.table, _TOLERANCE * probe.codec.residual)
    cells = np.sort(cells)
    return {
        "source": _ADC,
        "params": {
            "code": fields.code(generation),
            "unit": probe.codec.residual,
            "table": _text(levels),
            "step": step,
            "landmarks": _text(cells + _FIRST),
            "terms": probe.cell_terms[cells] + np.float32(offset),
        },
    }


def exact(query: Floats, codec: Codec) -> Json:
    """Return the script that scores the stored vector. `squared_distance` reads its score."""
    stored = vectors.quantize(query[None])[0].astype(np.int32)
    exponent = int(stored[0])
    parameters = {
        "query": _text(stored[1:] + _ZERO_LEVEL),
        "exponent": exponent,
        "weight": 4.0**exponent / _unit(codec),
    }
    return {"source": _EXACT, "params": parameters}


def exact_to_stored(stored: str, codec: Codec) -> Json:
    """Return the script that scores as `exact` does, for a query given as a document's stored vector, in Base64."""
    return {"source": _EXACT_TO_STORED, "params": {"query": stored, "weight": 1 / _unit(codec)}}


def squared_distance(score: float, codec: Codec) -> float:
    """Return the squared distance behind a score of the `exact` script."""
    return (1 / max(score, 1e-45) - 1) * _unit(codec)


def _unit(codec: Codec) -> float:
    """Scores are float32, so distances are counted in a unit near that between neighbours."""
    return codec.residual * codec.scale**2


def _round_table(table: Floats, tolerance: float) -> tuple[Floats, float, float]:
    """Return characters, a step and an offset such that a code's sum is `offset + step * sum of characters`."""
    quarters = table.reshape(len(table), 4, -1)  # The two fine codebooks, then the coarse one's halves
    lows, highs = quarters.min(axis=2), quarters.max(axis=2)
    # A coarse entry stands for two fine ones, so it is measured from the sum of their floors.
    lows[:, 2] = lows[:, 3] = np.minimum(lows[:, 2:].min(axis=1), lows[:, 0] + lows[:, 1])
    lows[:, 1] = lows[:, 2] - lows[:, 0]
    span = float((highs - lows).max()) or 1.0
    precise_enough = tolerance / math.sqrt(2 * len(table) / 12)
    step = max(min(span / (_LAST_ASCII - _FIRST), precise_enough), span / (_LAST - _FIRST - 1))
    levels = quarters - (lows - (_FIRST + 0.5) * step)[:, :, None]
    levels *= 1 / step
    return levels, step, float(lows[:, 2].sum()) - 2 * len(table) * _FIRST * step


def _text(characters: Floats | Ints) -> str:
    return characters.astype("<u2").tobytes().decode("utf-16-le")
