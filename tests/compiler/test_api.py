"""`snugnet.compile`, its `Build`, and the files that it saves."""

import json

import numpy as np
import pytest

import snugnet
from support import needs
from support.builds import WARNINGS, check
from support.models import Model, small_network
from support.names import HOSTILE
from support.reference import assert_same, micro_outputs


@pytest.fixture
def model_path(tmp_path):
    return small_network().save(tmp_path / "small.tflite")


def test_a_sequence_a_batch_and_one_run(model_path, target):
    build, samples = snugnet.compile(str(model_path), target=target), small_network().samples(3)
    if target == "cortex-m4":
        needs.package("unicorn")
    expected = micro_outputs(model_path.read_bytes(), samples)

    assert_same(build.run(*samples), expected)
    build.reset()
    assert_same(build.run(samples[0][:, 0]), expected)
    assert_same(build.run(samples[0][2].tolist()), [expected[0][2]])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ([], r"has 1 input \('image' int8\[1,9,8,3\]\), but got 0 arrays"),
        ([np.zeros((8, 9, 3), "i1")], r"must be 'image' int8\[1,9,8,3\], but is int8\[8,9,3\]"),
        ([np.full((1, 9, 8, 3), 200, "u1")], "200 to 200, do not fit"),
        ([np.full((1, 9, 8, 3), "x")], "Give numbers"),
    ],
)
def test_wrong_arrays_say_what_was_expected(model_path, arrays, message):
    with pytest.raises(snugnet.InputError, match=message):
        snugnet.compile(model_path).run(*arrays)


def test_saved_files_and_report(model_path, tmp_path):
    build = snugnet.compile(model_path, name="net")
    paths = build.save(tmp_path / "new" / "folder")
    assert sorted(path.name for path in paths) == [
        "net-constants.c",
        "net.c",
        "net.h",
        "net.html",
        "net.json",
    ]

    report = json.loads((paths[0].parent / "net.json").read_text())
    assert report == build.report
    assert report["format"] == 1
    assert report["inputs"][0]["shape"] == [1, 9, 8, 3]
    assert [(pool["kind"], pool["used_bytes"]) for pool in report["pools"]] == [
        ("workspace", report["ram_bytes"]),
        ("constants", report["constant_bytes"]),
    ]


@pytest.mark.parametrize(
    ("stem", "name"),
    [
        ("my model-v1.2", "my_model_v1_2"),
        ("3d", "model_3d"),
        ("math", "model_math"),
        ("語", "model"),
    ],
)
def test_the_default_name_is_an_identifier(tmp_path, stem, name):
    assert snugnet.compile(small_network().save(tmp_path / f"{stem}.tflite")).report["name"] == name


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "my-net"}, "Try my_net"),
        ({"name": "stdint"}, "would hide a header"),
        ({"target": "cortexm4"}, "Did you mean 'cortex-m4'"),
    ],
)
def test_bad_options(model_path, options, message):
    with pytest.raises(snugnet.InputError, match=message):
        snugnet.compile(model_path, **options)


def test_two_models_with_odd_tensor_names_link_into_one_program(tmp_path):
    m = Model()
    m.dense(m.input((2, 5), scale=0.125, zero_point=-7, name=HOSTILE), 3)
    path = m.save(tmp_path / "m.tflite")
    for name in ("int", "second"):
        snugnet.compile(path, name=name).save(tmp_path)

    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "int.h"
        #include "second.h"
        int main(void) {
            const int shape[INT_INPUT_0_RANK] = INT_INPUT_0_SHAPE;
            printf("%d %d %d %g %d", shape[0], shape[1], SECOND_OUTPUT_0_COUNT,
                   (double)INT_INPUT_0_SCALE, 1-INT_INPUT_0_ZERO_POINT);
            return int_run() + second_run() + (int_input_0() == second_input_0());
        }
    """)
    check(["cc", "-std=c99", "-pedantic", *WARNINGS, *tmp_path.glob("*.c"), "-o", "main"], tmp_path)
    assert check([tmp_path / "main"]) == "2 5 6 0.125 8"
    assert json.loads((tmp_path / "int.json").read_text())["inputs"][0]["name"] == HOSTILE


@pytest.mark.parametrize(
    ("command", "message"),
    [("no-such-compiler", "no-such-compiler"), ('"', "not closed"), ("true", "does not load")],
)
def test_a_wrong_c_compiler_is_named(model_path, monkeypatch, command, message):
    monkeypatch.setenv("CC", command)
    with pytest.raises(snugnet.ToolError, match=message):
        snugnet.compile(model_path).run(*small_network().samples(1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep_inputs": "false"}, "keep_inputs must be True or False, not 'false'"),
        ({"threads": True}, "cannot use True threads"),
        ({"ram": True}, "True is not a size"),
        ({"state": [(1, 0)]}, "each of state must be text"),
        ({"shape": (1, 9, 8, 3)}, "each of shape must be text"),
        ({"shape": {"image": 9}}, "shape must be a list, not 9"),
        ({"optimize": True}, "optimize must be text"),
        ({"plugin": snugnet}, "plugin must be a list"),
    ],
)
def test_an_option_of_the_wrong_type_is_named(model_path, options, message):
    with pytest.raises(snugnet.InputError, match=message):
        snugnet.compile(model_path, **options)
