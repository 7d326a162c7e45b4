"""Weights of a few bits, palettes and blocks stay small in flash, and give the same results."""

import numpy as np
import pytest

import snugnet
from snugnet.numerics.weight_codes import BlockScales, encode
from support import small_weights
from support.builds import (
    PORTABLE,
    STRICT_C99,
    compile_model,
    eager_to_share,
    kernel_names,
    run_on_target,
    run_program,
)
from support.commands import command
from support.gpu import run_opencl_program
from support.models import Model
from support.ownership import run_watched
from support.reference import assert_same, litert_outputs, micro_outputs
from support.small_weights import weight_bits, with_blocks, with_fields, with_palettes

CORES = ["cortex-m0plus", "cortex-m55", "rv32imc", "esp32", "esp32-s3"]


def on_m4_and(*others):
    return ["cortex-m4", *(pytest.param(name, marks=pytest.mark.sweep) for name in others)]


def convolutions():
    m = Model()
    x = m.conv(m.input((1, 4, 10, 32)), 32, activation="relu", bias=9)
    m.conv(m.reshape(x, (1, 1, 10, 128)), 48, 1, per_channel=False, bias=9)
    return m


def checked(files, samples, target, **options):
    compilation = compile_model(files[0], target, **options)
    outputs = run_on_target(compilation.code, samples)
    assert_same(outputs, micro_outputs(files[1], samples))
    assert all(len(np.unique(output)) > 4 for output in outputs)
    return compilation


@pytest.mark.parametrize("target", on_m4_and(*CORES))
@pytest.mark.parametrize(("form", "bits"), [(with_fields, 2), (with_palettes, 4)])
def test_convolutions_take_the_cores_own_gemm(form, bits, target):
    m = convolutions()
    compilation = checked(form(m, bits), m.samples(2), target)
    assert kernel_names(compilation)[0].endswith("-expanded")
    assert weight_bits(compilation, 32 * 288 + 48 * 128) < bits + 1.6


@pytest.mark.parametrize(
    "form", [with_fields, pytest.param(with_palettes, marks=pytest.mark.sweep)]
)
def test_streamed_layers_read_only_what_they_expanded(form):
    m = convolutions()
    (small, plain), samples = form(m, 2), m.samples(1)
    compilation = compile_model(small, "cortex-m4")
    assert kernel_names(compilation)[0].endswith("-expanded")
    assert_same(run_watched(compilation, samples), micro_outputs(plain, samples))


@pytest.mark.sweep
def test_a_limit_on_flash_finds_the_palettes_of_plain_weights():
    m = convolutions()
    _, plain = with_palettes(m, 3)
    fastest = compile_model(plain, "cortex-m4")
    limit = fastest.flash_bytes - 0.4 * fastest.code.program.constant_bytes
    compilation = checked((plain, plain), m.samples(1), "cortex-m4", flash=int(limit))
    assert compilation.flash_bytes <= limit


@pytest.mark.sweep
@pytest.mark.parametrize("depth", [64, 24])
def test_palettes_reach_pie_whose_long_sums_lie_in_chunks(depth):
    m = Model()
    m.conv(m.input((1, 3, 10, depth)), 16)
    compilation = checked(with_palettes(m, 4), m.samples(1), "esp32-s3")
    assert kernel_names(compilation)[0].startswith("pie-")


def odd_layers(dtype="int8"):
    m = Model(dtype)
    m.conv(m.input((1, 3, 7, 27)), 13, stride=(1, 2))
    m.conv(m.input((1, 2, 9, 70)), 12, (1, 3), groups=2, dilation=(1, 2))
    m.dense(m.input((1, 301)), 37, per_channel=False)
    m.depthwise(m.input((1, 3, 3, 5)))
    m.transposed_conv(m.input((1, 2, 3, 60)), 6, 2, 2, per_channel=False)
    return m


@pytest.mark.parametrize(
    ("dtype", "bits", "target"),
    [
        ("int8", 3, "cortex-m4"),
        ("float32", 5, "cortex-m4"),
        *(
            pytest.param(*case, marks=pytest.mark.sweep)
            for case in [
                ("int8", 2, "cortex-m55"),
                ("int16", 5, "esp32-s3"),
                ("float32", 3, "cortex-m55"),
            ]
        ),
    ],
)
def test_palettes_in_layers_of_odd_sizes(dtype, bits, target):
    m = odd_layers(dtype)
    checked(with_palettes(m, bits), m.samples(2), target)


def test_micro_reads_the_palettes_that_these_tests_write():
    m = convolutions()
    (small, plain), samples = with_palettes(m, 3), m.samples(2)
    assert b"COMPRESSION_METADATA" in small
    assert_same(micro_outputs(small, samples), micro_outputs(plain, samples))


@pytest.mark.sweep
def test_the_portable_kernel_reads_palettes():
    m = odd_layers()
    compilation = checked(with_palettes(m, 3), m.samples(2), PORTABLE)
    assert weight_bits(compilation, 13 * 243 + 12 * 105 + 37 * 301 + 6 * 240) < 4


@pytest.mark.sweep
@pytest.mark.parametrize("target", ["cortex-m55", "esp32-s3"])
def test_vectors_of_fields_on_another_cpu(target):
    m = convolutions()
    (small, plain), samples = with_fields(m, 2), m.samples(1)
    outputs = run_program(compile_model(small, target).code, samples, STRICT_C99)
    assert_same(outputs, micro_outputs(plain, samples))


@pytest.mark.sweep
def test_two_cores_each_expand_for_themselves():
    m = convolutions()
    checked(with_palettes(m, 2), m.samples(1), eager_to_share("esp32"), threads=2)


def float_layers():
    m = Model("float32")
    m.dense(m.dense(m.input((5, 256)), 64, activation="relu"), 30)
    m.dense(m.input((1, 128)), 61)
    return m


@pytest.mark.parametrize("target", on_m4_and("generic", "cortex-m55"))
def test_blocks_are_read_where_they_lie(target):
    compilation = checked(with_blocks(float_layers), float_layers().samples(1), target)
    assert set(kernel_names(compilation)) == {"coded"}
    assert weight_bits(compilation, 256 * 64 + 64 * 30 + 128 * 61) < 5.1


@pytest.mark.parametrize(("bits", "per_channel"), [(2, False), (4, True)])
def test_dense_layers_that_micro_lacks_round_as_litert_does(bits, per_channel):
    m = Model()
    m.dense(m.input((9, 64)), 64, per_channel=per_channel, bias=9)
    (small, _), samples = with_fields(m, bits), m.samples(4)
    outputs = run_on_target(compile_model(small, "cortex-m4").code, samples)
    assert_same(outputs, litert_outputs(small, samples))


def embedding():
    m = Model("float32")
    m.inputs.append(indices := m.writer.tensor("indices", (5,), "int32"))
    table = m.writer.tensor("weights", (40, 64), "float32", data=m.values((40, 64), "float32"))
    m.apply("EMBEDDING_LOOKUP", [indices, table], m.tensor((5, 64)))
    return m


@pytest.mark.sweep
def test_a_gpu_looks_up_an_embedding_in_blocks():
    (small, _), samples = with_blocks(embedding), [embedding().samples(2)[0] % 40]
    outputs = run_opencl_program(compile_model(small, "opencl").code, samples)
    assert_same(outputs, litert_outputs(small, samples))


def test_an_embedding_in_blocks():
    (small, _), samples = with_blocks(embedding), [embedding().samples(2)[0] % 40]
    compilation = compile_model(small, "generic")
    assert_same(run_on_target(compilation.code, samples), litert_outputs(small, samples))
    assert weight_bits(compilation, 40 * 64) < 4.6


@pytest.mark.parametrize("name", ["EMBEDDING_LOOKUP", "GATHER"])
@pytest.mark.parametrize(("form", "bits"), [(with_fields, 2), (with_palettes, 3)])
def test_an_embedding_of_integers(form, bits, name):
    m = Model()
    m.inputs.append(indices := m.writer.tensor("indices", (5,), "int32"))
    table = m.writer.tensor("weights", (40, 3, 7), "int8", 0.1, data=m.values((40, 3, 7), "int8"))
    scale = 0.1 * 64 if form is with_fields else 0.1
    if name == "GATHER":
        m.apply(name, [table, indices], m.tensor((5, 3, 7), scale, 0), "GatherOptions")
    else:
        m.apply(name, [indices, table], m.tensor((5, 3, 7), scale, 0))

    (small, plain), samples = form(m, bits), [m.samples(3)[0] % 40]
    compilation = compile_model(small, "generic")
    assert_same(run_on_target(compilation.code, samples), micro_outputs(plain, samples))
    assert weight_bits(compilation, 40 * 21) < bits + 0.3


@pytest.mark.parametrize(
    "files",
    [
        pytest.param(lambda: with_palettes(odd_layers(), 3), id="palettes"),
        pytest.param(lambda: with_blocks(float_layers), marks=pytest.mark.sweep),
        pytest.param(lambda: with_fields(odd_layers(), 2), marks=pytest.mark.sweep),
    ],
)
def test_check_has_a_reference(files, tmp_path):
    (path := tmp_path / "net.tflite").write_bytes(files()[0])
    result = command("check", path)
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize(
    ("shape", "message"),
    [([3], "'scales' must be a finite constant for each block"), ([4, 61], "along its last axis")],
)
def test_scales_that_do_not_fit_their_blocks_are_refused(shape, message):
    m = float_layers()
    small_weights.pack_in_blocks(m.writer.model, 32)
    m.writer.graph.tensors[-1].shape = shape
    with pytest.raises(snugnet.InputError, match=message):
        compile_model(m.content(), "generic")


@pytest.mark.parametrize(
    ("buffer", "message"),
    [
        (-3, "compressed form of 'weights' does not fit"),
        (-2, "compressed form of 'weights' does not fit"),
        (-1, "COMPRESSION_METADATA is cut short"),
    ],
    ids=["indices", "tables", "metadata"],
)
def test_a_palette_that_is_cut_short_is_damage(buffer, message):
    m = convolutions()
    with_palettes(m, 4)
    cut = m.writer.model.buffers[buffer]
    cut.data = cut.data[:9]
    with pytest.raises(snugnet.InputError, match=message):
        compile_model(m.content(), "generic")


@pytest.mark.sweep
def test_a_dense_layer_keeps_indices_of_seven_bits():
    m = Model()
    m.dense(m.input((1, 256)), 64, per_channel=False)
    compilation = checked(with_palettes(m, 7), m.samples(1), "cortex-m4")
    assert weight_bits(compilation, 256 * 64) < 7.7


def test_rows_share_a_palette_where_they_can():
    rng = np.random.default_rng(0)
    parts = [rng.choice(rng.normal(size=16).astype("float32"), (20, 64)) for _ in range(3)]
    codes = encode(weights := np.concatenate(parts))
    assert (codes.bits, len(codes.table)) == (4, 48)
    assert np.array_equal(codes.table[codes.starts + codes.indices.astype(int)], weights)


def test_scales_that_a_pass_left_behind_are_ignored():
    rng = np.random.default_rng(0)
    blocks = BlockScales(16, rng.uniform(1, 2, (8, 64)).astype("float32"))
    weights = rng.integers(-8, 8, (8, 1024)).astype("float32") * blocks.spread(1024)
    assert encode(weights, blocks).bits == 4
    assert encode(weights[:, ::-1], blocks) is None
