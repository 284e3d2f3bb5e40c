"""Whatever JSON the user writes, and whatever quadlens is asked to do, the user's bytes stay as the user left them."""

import json

import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from quadlens.indexer.storage.documents import Address, Document
from tests.indexer.users import Index
from tests.samples import clustered

VECTORS = clustered(8, 4)[0]
AWKWARD = [
    *("19.90", "-0.0", "1E5", "1e-999", "0.12345678901234567890123", "123456789012345678901234567890", "1716462600.5"),
    *("null", "true", '""', r'"\u00e9\n\"\\"', '"é😀"', r'"\/"', '"},\\"quadlens\\":{"', "[ ]", "{ }"),
]
KEYS = ["z", "a.b", r"\u0071", r"say \"x\"", "é", "quadlens2", "q,}"]
SPACE = st.sampled_from(["", " ", "\t "])


def members(values):
    member = st.tuples(st.sampled_from(KEYS), SPACE, SPACE, values, SPACE)
    lists = st.lists(member, min_size=1, max_size=4, unique_by=lambda parts: parts[0])
    return lists.map(lambda each: ",".join(f'{a}"{key}"{b}:{a}{value}{c}' for key, a, b, value, c in each))


VALUES = st.recursive(
    st.sampled_from(AWKWARD),
    lambda inner: st.lists(inner, max_size=3).map(", ".join).map("[{}]".format) | members(inner).map("{{{}}}".format),
    max_leaves=5,
)
ROW = st.integers(0, len(VECTORS) - 1)


@seed(0)
@given(members(VALUES), members(VALUES))
def test_adding_changing_and_removing_our_object_restores_a_source(before, after):
    source = f'{{{before},"inner":{{"quadlens":{{"id":"a"}},{after}}}}}'.encode()
    edited = source
    for ours in ({"id": "a"}, {"id": "b"}, {}):
        edited = Document(Address("1"), edited).with_ours(ours)
        assert json.loads(edited) == json.loads(source) | ({"quadlens": ours} if ours else {})
    assert edited == source


class UsersBytes(RuleBasedStateMachine):
    """`theirs` holds the text with which each document has to start."""

    def __init__(self, index):
        super().__init__()
        self.index, self.collection, self.theirs = index, index.collection(), {}

    def stored(self, id):
        return self.index.call("GET", f"_source/{id}", raw=True).decode()

    def write(self, id, text, rest=""):
        self.index.put({id: f"{{{text}{rest}}}"})
        self.theirs[id] = f"{{{text}"

    @invariant()
    def nothing_is_lost_or_respelled(self):
        assert self.index.hits().keys() == self.theirs.keys()
        for id, text in self.theirs.items():
            assert self.stored(id).startswith(text)


class Owned(UsersBytes):
    def __init__(self, collection):
        collection.add_vectors(VECTORS, ids=range(len(VECTORS)))
        super().__init__(Index(collection.engine, collection.name))
        self.index.call("PUT", "_mapping", {"dynamic": False})
        self.theirs = dict.fromkeys(map(str, range(len(VECTORS))), "{")

    def ours(self, row):
        return str(row) in self.theirs and json.loads(self.stored(row)).get("quadlens")

    @rule(row=ROW, text=members(VALUES), keeps_ours=st.booleans())
    def user_writes(self, row, text, keeps_ours):
        ours = keeps_ours and self.ours(row)
        self.write(str(row), text, f',"quadlens":{json.dumps(ours)}' if ours else "")

    @rule(rows=st.lists(ROW, min_size=1, unique=True), column=st.sampled_from(["price", "size"]), shift=ROW)
    def index_with_a_table(self, rows, column, shift):
        report = self.collection.add_vectors(VECTORS[rows] + shift, rows, [{column: shift}] * len(rows))
        assert not report.skipped
        self.theirs = dict.fromkeys(map(str, rows), "{") | self.theirs

    @rule(row=ROW)
    def delete(self, row):
        if self.ours(row):
            assert self.collection.delete(filter={"ids": {"values": [str(row)]}}) == 1
            del self.theirs[str(row)]

    @rule()
    def refit(self):
        if any(map(self.ours, range(len(VECTORS)))):
            self.collection.refit()


class Attached(UsersBytes):
    def __init__(self, index):
        super().__init__(index)
        self.is_attached = False
        for row in range(3):
            self.user_writes(row, '"z":19.90', 0)

    @rule(row=ROW, text=members(VALUES), shift=ROW)
    def user_writes(self, row, text, shift):
        self.write(str(row), f'{text},"v":{(VECTORS[row] + shift).tolist()}')

    @precondition(lambda self: len(self.theirs) > 1)
    @rule(row=ROW)
    def user_deletes(self, row):
        if self.theirs.pop(str(row), None):
            self.index.call("DELETE", f"_doc/{row}")

    @rule(refit=st.booleans())
    def attach(self, refit):
        assert not self.collection.attach(vector_field="v").skipped
        self.is_attached = True
        if refit:
            self.collection.refit()

    @precondition(lambda self: self.is_attached)
    @rule()
    def undo(self):
        self.collection.detach()
        self.is_attached = False
        assert {id: self.stored(id) for id in self.theirs} == {id: text + "}" for id, text in self.theirs.items()}


@pytest.mark.parametrize("kind", ["owned", "attached"])
def test_any_series_of_commands(kind, new_collection, new_index):
    @seed(0)
    def machine():
        return Owned(new_collection()) if kind == "owned" else Attached(new_index(mappings={"dynamic": False}))

    quick = {"max_examples": 5, "stateful_step_count": 16, "phases": [Phase.generate], "database": None}
    run_state_machine_as_test(
        machine, settings=settings(deadline=None, suppress_health_check=list(HealthCheck), **quick)
    )
