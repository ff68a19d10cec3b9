import dataclasses
import enum
import threading
import types
from pathlib import Path

import cloudpickle
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gridnode import mapreduce
from gridnode.mapreduce.worker.importer.unpacking import load_pieces
from gridnode.transport.encoding.code import dump_code
from gridnode.transport.encoding.entry import make_payload, value_of
from gridnode.transport.encoding.values import (
    ClassScope,
    dump_value,
    has_unlabelled_code,
    load_value,
    snapshot,
)
from gridnode.transport.errors import DataLostError, LimitError, UnsupportedValueError

values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(st.characters())
    | st.binary(),
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.integers(), inner),
    max_leaves=8,
)


@given(values)
def test_values_come_back_the_same(value):
    assert repr(value_of(make_payload("k", value))) == repr(snapshot(value)) == repr(value)


def test_a_snapshot_shares_nothing_that_can_change():
    original = ([1], {"a": [2]})
    copy = snapshot(original)
    original[0].append(0)
    original[1]["a"].clear()
    assert copy == ([1], {"a": [2]})


def test_a_local_class_keeps_its_identity():
    @dataclasses.dataclass
    class Local:
        size: int

    class Kind(enum.Enum):
        A = 1

    assert load_value(dump_value([Local(1), Kind.A])) == [Local(1), Kind.A]


def shipped(code):
    return load_pieces(dump_code(code, code).pieces, [], {}).code


def test_two_jobs_do_not_share_a_class():
    class Scaled:
        factor = 1

    first = shipped(Scaled)
    Scaled.factor = 2
    second = shipped(Scaled)
    assert (first.factor, second.factor) == (1, 2)
    assert first.__qualname__ == Scaled.__qualname__


def test_shipped_code_keeps_its_file_name():
    assert shipped(lambda: 0).__code__.co_filename == __file__


def test_refusals():
    with pytest.raises(UnsupportedValueError, match="lock"):
        make_payload("k", threading.Lock())
    with pytest.raises(LimitError, match="64 MiB"):
        make_payload("k", bytes(65 << 20))


def test_a_value_of_format_1_opens_wherever_its_classes_have_moved():
    stored = Path(__file__).with_name("format-1.pickle").read_bytes()
    point, own, total, *named, error = load_value(stored)
    assert (type(point).__name__, vars(point), own.__bases__) == (
        "Point",
        {"x": 1},
        (mapreduce.Mapper,),
    )
    assert named == [
        mapreduce.RangePartitioner,
        mapreduce.current_task,
        mapreduce.read_records,
        mapreduce.MapReduceTask,
    ]
    assert (type(total), type(error), str(error)) == (mapreduce.Sum, DataLostError, "gone")


def test_code_of_another_python_is_refused_before_it_can_run(monkeypatch):
    class Local:
        def method(self):
            return 1

    stored = [dump_value(each) for each in (lambda: 1, Local())]
    assert not any(map(has_unlabelled_code, stored))
    assert has_unlabelled_code(cloudpickle.dumps(lambda: 1))
    assert not has_unlabelled_code(dump_value(types.SimpleNamespace(a=1)))
    monkeypatch.setattr("gridnode.transport.encoding.values._PYTHON", "3.99")
    monkeypatch.setattr(ClassScope, "find", lambda *_: None)  # as in another process
    for pickled in stored:
        with pytest.raises(UnsupportedValueError, match=r"code of Python 3\.\d+, but this is 3.99"):
            load_value(pickled)


def test_a_path_of_python_3_13_opens():
    assert load_value(b"cpathlib._local\nPosixPath\n(V/a\ntR.") == Path("/a")
