"""Buffers: their operations, their equality, and the reference cases of the prior art."""

import json

import numpy as np
import pytest

from ir.harness import function
from snugnet.ir import (
    Buffer,
    DataProducer,
    IRError,
    build,
    const,
    interpret,
    structural_equal,
    structural_hash,
    var,
)
from support import needs


@pytest.fixture(scope="module")
def vectors():
    return json.loads(needs.shared("spec/vectors.json").read_text())["buffer"]


def fields(buffer, names):
    def plain(value):
        if isinstance(value, tuple):
            return list(map(plain, value))
        return value if isinstance(value, int | str) else getattr(value, "value", str(value))

    return {name: plain(getattr(buffer, name)) for name in names}


def run_both_ways(code, *arguments):
    result = interpret(code, *arguments)
    assert build(code)(*arguments) == result
    return result


def test_every_group_of_reference_cases_is_tested(vectors):
    assert {f"test_reference_{group}" for group in vectors} <= set(globals())


def test_reference_defaults(vectors):
    assert fields(Buffer([2]), vectors["defaults"]) == vectors["defaults"]


def test_reference_offset_of(vectors):
    for case in vectors["offset_of"]:
        buffer = Buffer(**case["buffer"])
        if "error" in case:
            with pytest.raises(IRError, match=r"axes, not|separators"):
                buffer.offset_of(case["index"])
        else:
            assert [x.value for x in buffer.offset_of(case["index"])] == case["expected"]


def test_reference_stride_view(vectors):
    for case in vectors["stride_view"]:
        assert [x.value for x in Buffer(**case["buffer"]).stride_view().strides] == case["strides"]


def test_reference_slice(vectors):
    for case in vectors["slice"]:
        part = Buffer(**case["buffer"]).slice(case["begins"], case["extents"])
        assert fields(part, case["expected"]) == case["expected"]


def test_reference_flatten(vectors):
    for case in vectors["flatten"]:
        assert fields(Buffer(**case["buffer"]).flatten(), case["expected"]) == case["expected"]


def test_reference_access_ptr(vectors):
    for case in vectors["access_ptr"]:
        arguments = dict(case["args"])
        pointer = Buffer(**case["buffer"]).access_ptr(arguments.pop("access"), **arguments)
        found = fields(pointer, ["offset", "extent", "mask"]) | {"dtype": str(pointer.type.element)}
        assert found == case["expected"]


def test_reference_vload(vectors):
    for case in vectors["vload"]:
        with function() as b:
            x, y = b.argument(Buffer(**case["buffer"])), b.output("y", "float32", [4])
            if "error" in case:
                with pytest.raises(IRError, match="holds float32, so it has no int32"):
                    x.vload(case["begin"], case["dtype"])
                continue
            b.vstore(y, 0, x.vload(case["begin"], case["dtype"]))

        for run in (build(b.result), lambda *arrays, f=b.result: interpret(f, *arrays)):
            loaded = np.zeros(4, np.float32)
            run(np.arange(x.count, dtype=np.float32).reshape(case["buffer"]["shape"]), loaded)
            assert loaded.tolist() == case["elements"]


def test_reference_auto_broadcast(vectors):
    for case in vectors["auto_broadcast"]:
        with function() as b:
            x = b.input("x", "int32", [var(name) for name in "lmn"], auto_broadcast=True)
            strides = b.output("strides", "int32", [3])
            for axis, stride in enumerate(x.strides):
                b.store(strides, axis, stride)
            b.give(x[case["index"]])

        array = np.arange(np.prod(case["bound_shape"]), dtype=np.int32).reshape(case["bound_shape"])
        bound = np.zeros(3, np.int32)
        assert run_both_ways(b.result, array, bound) == case["offset"]
        assert bound.tolist() == case["strides"]


def test_reference_offset_factor(vectors):
    for case in vectors["offset_factor"]:
        with function() as b:
            b.give(
                b.input("x", case["dtype"], [4], offset_factor=case["offset_factor"]).elem_offset
            )

        array = np.zeros(256, np.uint8)[case["byte_offset"] :].view(case["dtype"])[:4]
        if "error" in case:
            with pytest.raises(IRError, match="element 12, not at a multiple of 8"):
                interpret(b.result, array)
        else:
            assert run_both_ways(b.result, array) == case["elem_offset"]


def test_symbolic_offsets_are_simplified():
    k, m, n = var("k"), var("m"), var("n")
    assert Buffer([m, n]).offset_of([k // n, k % n])[0] is k
    assert Buffer([m, 4, 8]).offset_of([k // 32, k % 32 // 8, k % 32 % 8])[0] is k
    assert str(Buffer([m, n], elem_offset=k).offset_of([2, 0])[0]) == "2 * n + k"


def test_defaults_that_depend_on_other_fields():
    assert Buffer([4], data_alignment=-1).data_alignment == 64
    assert str(Buffer([4], name="x", offset_factor=8).elem_offset) == "x_offset"
    assert str(Buffer([const(4, "int64"), 2]).offset_of([1, 1])[0].dtype) == "int64"
    assert Buffer([4], scope="").scope == "global"
    assert Buffer([4], "bool").dtype.bytes == 1


def test_views_share_the_pointer():
    whole = Buffer([4, 5], name="x", elem_offset=8, offset_factor=8, scope="shared")
    part, flat = whole.slice([1, 0], [2, 5]), whole.flatten()
    assert part.data is flat.data is whole.data
    assert (part.name, part.offset_factor, part.scope) == ("x_slice", 1, "shared")
    assert flat.flatten() is flat
    assert str(whole.access_ptr("rw", "int8*").type) == "pointer to int8"
    assert Buffer([]).access_ptr(1).extent.value == 1


@pytest.mark.parametrize(
    "other",
    [
        {"shape": [4, 6]},
        {"dtype": "int32"},
        {"strides": [5, 1]},
        {"axis_separators": [1]},
        {"elem_offset": 1},
        {"data_alignment": 16},
        {"scope": "shared"},
        {"auto_broadcast": True},
    ],
)
def test_structural_equality_covers_the_layout(other):
    assert not structural_equal(Buffer([4, 5]), Buffer(**{"shape": [4, 5], **other}))


def test_structural_equality_ignores_names_and_pairs_variables():
    k, m, n = var("k"), var("m"), var("n")
    one, other = Buffer([n, n], name="a"), Buffer([m, m], elem_offset=0, offset_factor=4)
    assert structural_equal(one, other)
    assert structural_hash(one) == structural_hash(other)
    assert not structural_equal(one, Buffer([m, k]))
    assert not structural_equal(Buffer([m, k]), one)


def test_a_producer_equals_only_itself_and_describes_a_buffer():
    class Noise(DataProducer):
        shape, dtype, name_hint = (var("n"), 3), "int8", "noise"

    one = Noise()
    assert structural_equal(one, one)
    assert not structural_equal(one, Noise())
    assert not Buffer.like(one).auto_broadcast

    loose = Buffer.like(one, compact=False, data_alignment=16, offset_factor=2)
    assert (loose.name, loose.auto_broadcast, len(loose.strides)) == ("noise", True, 2)
    assert (loose.data_alignment, loose.offset_factor) == (16, 2)
