"""The files build as they are, and their size and speed hold no surprise."""

from dataclasses import replace

from reports.delivered import Network, assert_delivers, linked, saved
from snugnet.runners.code_size import measure_code
from snugnet.targets.registry import find_target
from support.builds import compile_model, emulator
from support.models import Model


def test_one_operator_is_strict_c99_whose_definitions_match_the_header(tmp_path):
    m = Model()
    m.relu(m.input((1, 8)))
    report = saved(tmp_path, m)
    flags = ["-pedantic-errors", "-Wmissing-prototypes", "-Wstrict-prototypes"]
    Network(linked(tmp_path, *flags), report).assert_matches_micro(m)


def test_layers_that_take_turns_link_from_the_saved_files_alone(tmp_path):
    m = Model()
    m.conv(m.conv(m.conv(m.input((1, 24, 8, 1)), 8, 3), 8, 5), 1, 7)
    report = assert_delivers(tmp_path, m, optimize="ram")
    assert report["steps"] > 3 * report["kernels"] and report["ram_bytes"] < 24 * 8 * 8


def test_a_weight_takes_a_few_characters_and_adds_no_code():
    def texts(width):
        m = Model()
        m.dense(m.input((1, width)), width)
        return compile_model(m.content(), "generic").code.files

    small, large = texts(256), texts(512)  # Both take several steps.
    assert len(large["net-constants.c"]) < 4.2 * 512**2
    assert len(large["net.c"]) < 1.02 * len(small["net.c"])
    assert max(map(len, large["net-constants.c"].splitlines())) < 4095


def test_the_flash_of_twelve_layers_is_as_reported_and_holds_no_runtime():
    m = Model()
    x = m.input((1, 8, 8, 16))
    for _ in range(6):
        x = m.conv(m.depthwise(x, activation="relu"), 16, 1, activation="relu")
    code = compile_model(m.content(), "cortex-m4").code

    linked_bytes, size = emulator(code).cost.flash_bytes, measure_code(code)
    library_bytes = 512 * len(size.library_calls)
    assert -8 < linked_bytes - code.program.constant_bytes - size.bytes < 8 + library_bytes
    assert size.bytes < 16 * 1024


def test_the_tuned_kernels_of_wide_dense_layers_beat_the_portable_ones():
    m = Model()
    x = m.dense(m.input((1, 16)), 512)
    weights = m.rng.integers(-127, 128, (512, 512))
    m.dense(m.dense(x, 512, weights=weights), 512, weights=weights)

    def instructions(target):
        code = compile_model(m.content(), target).code
        runner = emulator(replace(code, target=find_target("cortex-m4")))
        runner.run(m.samples(1))
        return runner.cost.instructions

    assert instructions("cortex-m4") < instructions("generic") / 2
