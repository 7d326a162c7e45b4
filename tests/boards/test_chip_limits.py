"""What a chip demands besides its pools' sizes: DMA, the stack, the code and the linker's rules."""

import re

import pytest
from elftools.elf.elffile import ELFFile

import snugnet
from snugnet.boards import find_board
from snugnet.boards.bundled import bundled_board, bundled_boards
from snugnet.codegen.c.code_bound import for_any_compiler
from snugnet.runners import code_size, toolchain
from snugnet.targets.registry import find_target
from support import long_tail, needs
from support.builds import WARNINGS, assert_matches_micro, check, compile_model, emulator
from support.models import Model, small_network

# As ST's script for the chip has it: variables in the AXI SRAM, and no rule for any other RAM.
H7_SCRIPT = """
MEMORY {
    FLASH : ORIGIN = 0x08000000, LENGTH = 2M
    DTCMRAM : ORIGIN = 0x20000000, LENGTH = 128K
    RAM_D1 : ORIGIN = 0x24000000, LENGTH = 512K
}
RULES
SECTIONS {
    .text : { *(.text*) *(.rodata*) } > FLASH
    .ARM.exidx : { *(.ARM.exidx*) } > FLASH
    .data : { *(.data*) } > RAM_D1 AT > FLASH
    .bss : { *(.bss*) } > RAM_D1
}
"""
OWN_RULES = """
SECTIONS {
    .fast (NOLOAD) : { *(.dtcmram*) } > DTCMRAM
    .slow (NOLOAD) : { *(.ram_d1*) } > RAM_D1
}
net_dtcmram_needs_net_ld = 1;
net_ram_d1_needs_net_ld = 1;
"""


@pytest.fixture
def path(tmp_path):
    return small_network().save(tmp_path / "net.tflite")


def edge_addresses(runner):
    """Of every byte that the caller writes or reads in a run."""
    program, spans = runner.code.program, []
    for _ in range(program.pushed.rows if program.pushed else 0):
        spans.append((runner.call("input_0_row"), program.pushed.row_bytes))
        assert runner.call("push") == 0
    for side, tensors in (
        ("input", () if program.pushed else program.inputs),
        ("output", program.outputs),
    ):
        spans += [(runner.call(f"{side}_{n}"), x.bytes) for n, x in enumerate(tensors)]
    return {address for start, size in spans for address in range(start, start + size)}


@pytest.mark.parametrize("stream_input", [False, True])
@pytest.mark.parametrize(
    ("name", "unreached", "reached", "line"),
    [("stm32f4", "ccmram", "ram", 1), ("stm32h7", "dtcmram", "ram_d1", 32)],
)
def test_inputs_and_outputs_lie_where_dma_reaches(name, unreached, reached, line, stream_input):
    m = Model()
    x = m.conv(m.input((1, 9, 7, 1)), 16, activation="relu")
    outputs = [m.dense(m.conv(x, 16), 5), m.reshape(m.pool("max", x, 7), (1, 16))]
    board = find_board(name)
    options = {"board": board, "stream_input": stream_input}
    code = assert_matches_micro(m, board.target, outputs=outputs, **options).code
    pools = {pool.name: pool for pool in code.program.pools}
    assert pools[unreached].used_bytes > pools[reached].used_bytes > 0

    # Whole cache lines around them are the pool's too.
    exposed = f"uint8_t *net_start(void) {{ return net_{reached}; }}\n"
    code.files["net.c"] += exposed
    runner = emulator(code, flags=["-Wl,-u,net_start"])
    start, addresses = runner.call("start"), edge_addresses(runner)
    assert start <= min(addresses) // line * line
    assert (max(addresses) // line + 1) * line <= start + pools[reached].used_bytes


def test_a_large_input_shares_its_bytes_where_no_pool_is_faster(tmp_path):
    m = Model()
    m.dense(m.conv(m.conv(m.input((1, 32, 32, 8)), 16, stride=2), 16), 4)
    path = m.save(tmp_path / "net.tflite")
    alone = snugnet.compile(path, target="cortex-m4").report["ram_bytes"]
    assert snugnet.compile(path, board="stm32f4").report["ram_bytes"] <= alone * 1.02


def test_a_shortfall_grows_a_pool_that_dma_reaches(board, path):
    text = 'workspace = [{{ name = "ccm", dma = false }}, {{ name = "ram", size = {} }}]'
    with pytest.raises(snugnet.DoesNotFitError, match="only where DMA reaches") as raised:
        snugnet.compile(path, board=board(text.format(100)))
    size = re.search(r"Give 'ram' a size of (\d+)", str(raised.value))[1]
    assert snugnet.compile(path, board=board(text.format(size))).report["pools"][1]["used_bytes"]

    with pytest.raises(snugnet.InputError, match="DMA reaches no workspace pool"):
        snugnet.compile(path, board=board('workspace = [{ name = "ccm", dma = false }]'))


@pytest.mark.parametrize("name", bundled_boards())
def test_every_bundled_board_counts_the_stack_and_the_code(name):
    board = find_board(name)
    assert board.stack and board.code


def test_the_stack_must_fit_beside_the_pool_to_the_byte(board, tmp_path):
    m = Model()
    m.dense(m.input((1, 2000)), 4)
    path = m.save(tmp_path / "net.tflite")

    def compiled(size):
        text = bundled_board("nrf52840").read_text().replace('"256K"', str(size))
        return snugnet.compile(path, board=board(text), optimize="ram", layer_hooks=True).report

    report = compiled(2**18)
    need = report["ram_bytes"] + report["stack_bytes"]
    pool = compiled(need)["pools"][0]
    assert (pool["size_bytes"], pool["shared_with"]) == (need, "stack")
    for size in (need - 1, report["ram_bytes"]):
        with pytest.raises(snugnet.DoesNotFitError, match=f"(?s)of stack in 'ram'.*size of {need}"):
            compiled(size)


def test_buffers_give_way_to_the_stack(board, path):
    text = 'stack = "Fast"\nworkspace = [{{ name = "fast", size = {} }}, {{ name = "slow" }}]'
    report = snugnet.compile(path, target="cortex-m4", board=board(text.format(700))).report
    assert 0 < report["pools"][0]["used_bytes"] <= 700 - report["stack_bytes"]

    with pytest.raises(snugnet.DoesNotFitError, match="Give 'fast' a size of"):
        snugnet.compile(path, board=board(text.format(50)))


def test_a_stack_or_code_with_a_place_of_its_own_must_fit_that(board, path):
    pool = '\n[[workspace]]\nname = "ram"'
    stack = snugnet.compile(path).report["stack_bytes"]
    snugnet.compile(path, board=board(f"stack = {stack}{pool}"))
    with pytest.raises(snugnet.DoesNotFitError, match=f"may take {stack:,} bytes of stack"):
        snugnet.compile(path, board=board(f"stack = {stack - 1}{pool}"))
    with pytest.raises(snugnet.DoesNotFitError, match="the board has 1,024 for it"):
        snugnet.compile(path, board=board(f'code = "1K"{pool}'))


def flash_of(size, more=""):
    constants = f'constants = [{{ name = "flash", size = {size} }}{more}]'
    return f'target = "cortex-m4"\ncode = "flash"\nworkspace = [{{ name = "ram" }}]\n{constants}'


@pytest.mark.sweep
@pytest.mark.parametrize("self_test", [False, True])
def test_the_code_must_fit_beside_the_constants_to_the_byte(board, path, self_test, monkeypatch):
    needs.program("arm-none-eabi-gcc")

    def compiled(size):
        return snugnet.compile(path, board=board(flash_of(size)), self_test=self_test).report

    constants = compiled(2**20)["constant_bytes"]
    with pytest.raises(snugnet.DoesNotFitError, match="with arm-none-eabi-gcc") as raised:
        compiled(constants + 100)
    need = int(re.search(r"size of (\d+)", str(raised.value))[1])
    smallest = compile_model(path.read_bytes(), "cortex-m4", self_test=self_test, flash=0).code
    linked = code_size.linked_code_bytes(smallest, toolchain.cross_gcc(smallest.target))
    assert need == compiled(need)["constant_bytes"] + linked
    with pytest.raises(snugnet.DoesNotFitError):
        compiled(need - 1)

    monkeypatch.setattr(code_size, "cross_compiler", lambda target: None)
    with pytest.raises(snugnet.DoesNotFitError, match="estimate") as raised:
        compiled(need)
    compiled(re.search(r"size of (\d+)", str(raised.value))[1])


def test_constants_give_way_to_the_code_alike_with_or_without_a_compiler(
    board, tmp_path, monkeypatch
):
    m = Model()
    m.dense(m.dense(m.input((1, 100)), 100), 100)
    path, pools = m.save(tmp_path / "net.tflite"), board(flash_of(24000, ', { name = "qspi" }'))

    report = snugnet.compile(path, board=pools).report
    assert all(pool["used_bytes"] > 10000 for pool in report["pools"][1:])
    monkeypatch.setattr(code_size, "cross_compiler", lambda target: None)
    assert snugnet.compile(path, board=pools).report == report


def mathematics():
    m = Model("float32")
    x = m.softmax(m.dense(m.input((1, 8)), 8))
    long_tail.unary(m, "SIN", m.curve("TANH", x))
    return m


@pytest.mark.sweep
@pytest.mark.parametrize("target", ["cortex-m0plus", "cortex-m4", "cortex-m55"])
@pytest.mark.parametrize("model", [small_network, mathematics])
def test_the_estimate_of_the_code_is_above_what_links(model, target):
    """Only the generous bound covers zig's own `sinf`. Below that, `compile` links an image."""
    build = compile_model(model().content(), target)
    tight = compile_model(model().content(), target, optimize="balanced", flash=build.flash_bytes)
    close = build.code_bytes
    bounds = [(build, toolchain.cross_gcc, close), (build, toolchain.zig, for_any_compiler(close))]
    bounds += [(tight, toolchain.zig, close)] * (model is not mathematics)

    for each, find, bound in bounds:
        compiler = find(each.code.target) or needs.missing(f"{find.__name__} is not installed")
        linked = code_size.linked_code_bytes(each.code, compiler)
        assert linked < bound and close < 1.3 * linked + 8000


def link_for_h7(folder, rules, find, flags):
    (folder / "chip.ld").write_text(H7_SCRIPT.replace("RULES", rules))
    (folder / "main.c").write_text('#include "net.h"\nint main(void) { return net_run(); }')
    compiler = find(find_target("cortex-m7")) or needs.missing(f"{find.__name__} is not installed")
    linking = ["-T", "chip.ld", "-L.", "-Wl,-e,main,--gc-sections", *compiler.link_flags]
    sources = ["main.c", "net.c", "net-constants.c"]
    compiler.run([*WARNINGS, *flags, *sources, *linking, "-o", "a.out"], folder)
    with (folder / "a.out").open("rb") as file:
        return {s["sh_addr"] for s in ELFFile(file).iter_sections() if s["sh_size"]}


@pytest.mark.parametrize(
    ("find", "flags"),
    [(toolchain.cross_gcc, []), (toolchain.cross_gcc, ["-flto"]), (toolchain.zig, [])],
    ids=["gcc", "lto", "clang"],
)
def test_a_pool_that_needs_a_rule_does_not_link_without_one(path, tmp_path, find, flags):
    snugnet.compile(path, board="stm32h7").save(tmp_path)
    with pytest.raises(snugnet.ToolError, match=r"undefined.*net_dtcmram_needs_net_ld"):
        link_for_h7(tmp_path, "", find, flags)
    for rules in ("INCLUDE net.ld", OWN_RULES):
        assert link_for_h7(tmp_path, rules, find, flags) >= {0x2000_0000, 0x2400_0000}


@pytest.mark.parametrize("name", ["stm32f4", "nrf52840", "rp2040", "esp32-s3", "corstone-300"])
def test_the_other_boards_link_a_small_model_without_the_fragment(path, tmp_path, name):
    snugnet.compile(path, board=name, target="generic").save(tmp_path)
    link_for_h7(tmp_path, "", toolchain.cross_gcc, [])


def test_firmware_that_needs_the_fragment_is_tested_on_a_pc_without_it(path, tmp_path):
    snugnet.compile(path, board="stm32h7", self_test=True).save(tmp_path)
    (tmp_path / "main.c").write_text('#include "net.h"\nint main(void) { return net_self_test(); }')
    check(["cc", *WARNINGS, *sorted(x.name for x in tmp_path.glob("*.c"))], tmp_path)
    check(["./a.out"], tmp_path)
