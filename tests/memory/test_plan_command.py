"""`snugnet plan`"""

import csv
import gzip
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from snugnet.cli import main
from snugnet.memory.trace import plot

TRACE = "id,lower,upper,size\nin,0,2,3000\nmid,1,3,2048\nout,2,4,1000\n"
OFFSETS = {"in": "0", "mid": "3000", "out": "0"}
BOARD = """
[[workspace]]
name = "psram"
read_latency_cycles = 20

[[workspace]]
name = "dtcm"
size = "3K"
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(trace, options="-o out.csv"):
    Path("trace.csv").write_bytes(trace.encode() if isinstance(trace, str) else trace)
    return CliRunner().invoke(main, ["plan", "trace.csv", *options.split()], catch_exceptions=False)


def rows(path="out.csv"):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return [list(row) for row in csv.reader(file)]


def offsets():
    return {row[0].strip(): row[-1] for row in rows()[1:]}


def test_the_rows_come_back_with_offsets_and_the_gap_is_reported():
    result = run(TRACE)

    assert rows()[:2] == [["id", "lower", "upper", "size", "offset"], ["in", "0", "2", "3000", "0"]]
    assert offsets() == OFFSETS
    assert "5,048 bytes" in result.output
    assert "0 bytes (0.00%), proven optimal" in result.output


@pytest.mark.parametrize(
    "trace",
    [
        TRACE.replace(",", ";"),
        TRACE.replace(",", "\t"),
        TRACE.replace(",", "   "),
        TRACE.replace(",", " , "),
        TRACE.replace("\n", "\r\n"),
        TRACE.replace("\n", "\r"),
        TRACE.replace("\n", ",,\n,,,\n\n"),
        TRACE.replace("\n", ",note\n"),
        TRACE.replace("id,lower,upper,size", "Buffer ID,Start,UPPER,Size (bytes)"),
        TRACE.replace("3000", '"3,000"').replace("2048", "2K").replace("1000", "1000.0"),
        "sep=;\nMy trace;;\n\n" + TRACE.replace(",", ";") + "# the end\n",
        "id,begin,end,size\nin,0,1,3000\nmid,1,2,2048\nout,2,3,1000",
        TRACE.replace("2048", "2.048000e+03"),
        TRACE + "Total,,,6048\n",
        TRACE.replace("mid,", '"mid" ,'),
        TRACE.encode("utf-8-sig"),
        TRACE.encode("utf-16"),
        gzip.compress(TRACE.encode(), mtime=0),
    ],
)
def test_a_trace_as_people_save_it_gives_the_same_plan(trace):
    assert run(trace).exit_code == 0
    assert offsets() == OFFSETS


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("in,5,6,1", "line 6: the id 'in' is already on line 2"),
        ("x,6,5,1", "line 6: buffer 'x' ends at 5, before it starts at 6"),
        ("x,5,6,-1", "line 6: buffer 'x' has size -1"),
        ("x,5,6,", "line 6: the size cell is empty"),
        ("x,5,6,big", "line 6: the size 'big' is not an exact whole number"),
        ("x,5,6,1.024", "line 6: the size '1.024' is not an exact whole number"),
        ("x,5,6,1.1K", "line 6: the size '1.1K' is not an exact whole number"),
        ("Total,3,9,6048", "line 6: 'Total' may be a buffer, or the total"),
        ('"x,5,6,1\ny,5,6,1', "line 6: a quote is opened here"),
        ("x,5,6,1.2E+11", "Save it with all its digits"),
        ("x,5,6,1,000", "line 6: there are more cells"),
        (f"x,5,6,{2**70}", "line 6: buffer 'x' has size"),
    ],
)
def test_a_bad_row_is_named_and_earlier_output_stays(row, message):
    Path("out.csv").write_text("earlier")
    result = run(f"{TRACE}\n{row}\n")

    assert result.exit_code == 2
    assert result.stderr.startswith("error: trace.csv: line 6: ")
    assert message in result.stderr
    assert Path("out.csv").read_text() == "earlier"


@pytest.mark.parametrize(
    ("trace", "options", "message"),
    [
        ("id,lower,upper\na,0,1\n", "", "line 1: there is no column 'size'"),
        ("id,lower,upper,end,size\n", "", "give the same thing"),
        ("id,lower,upper,size,gaps\na,0,9,4,2..3\n", "", "line 2: '2..3' is not a gap"),
        ("id,lower,end,size,gaps\na,0,9,4,5-12\n", "", "line 2: the gap 5-12 must run forwards"),
        ('id,lower,upper,size,note\na,0,1,4,"big\nb,0,1,4,\n', "", "line 2: a quote is opened"),
        ('id,lower,upper,size,note\na,0,1,4,"big\nb,0,1,4,"c"\n', "", "line 2: a quote is opened"),
        ("id,lower,upper,size,pools\na,0,9,4,tcm\n", "", "line 2: buffer 'a' names the pool"),
        (
            "id,lower,upper,size,offset\na,0,2,8,0\nb,1,3,8,4\n",
            "",
            "line 3: buffer 'b' is pinned on the same bytes as 'a' (line 2) at time 1",
        ),
        (gzip.compress(TRACE.encode(), mtime=0)[:-9], "", "gzip data is damaged"),
        (b"PK\x03\x04", "", "Save the sheet as CSV"),
        (TRACE, "--capacity lots", "--capacity: 'lots' is not a size"),
        (TRACE, "--capacity 1K --board b.toml", "Use one of them"),
        (TRACE, "--algorithm greedy", "no algorithm 'greedy'"),
        (TRACE, "--time-limit -1", "from 0 up"),
        (TRACE, "--plot out.png", "ends in .svg"),
        (TRACE, "-o trace.csv", "also an input"),
    ],
)
def test_bad_input_gets_one_message(trace, options, message):
    result = run(trace, f"-o out.csv {options}")

    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert message in result.stderr
    assert not Path("out.csv").exists()


def test_optional_columns():
    trace = (
        "id,lower,upper,size,alignment,gaps,offset,hint\n"
        "pinned,0,9,6,,,3,-1\n"
        "aligned,0,9,4,4,,,-1\n"
        "paused,0,9,8,,2-4 4-6@4:8,,\n"
        "guest,2,6,4,,,,0\n"
    )
    assert run(trace).exit_code == 0
    placed = {row[0]: int(row[6]) for row in rows()[1:]}

    assert (placed["pinned"], placed["aligned"] % 4) == (3, 0)
    assert max(placed["aligned"] + 4, placed["paused"] + 8, placed["guest"] + 4) == 24


def test_a_last_buffer_named_sum_is_not_taken_for_a_total():
    run("id,lower,upper,size\na,0,2,100\nb,0,2,100\nsum,1,3,200\n")

    assert list(offsets()) == ["a", "b", "sum"]


def test_a_column_named_align_is_honoured():
    run("id,lower,upper,size,align\na,0,2,3,16\nb,0,2,3,16\n")

    assert sorted(offsets().values()) == ["0", "16"]


def test_a_pin_past_the_capacity_is_named_as_the_cause():
    result = run("id,lower,upper,size,offset\na,0,2,3,100\n", "-o out.csv --capacity 50")

    assert "'a' (line 2) of 3 bytes is pinned at 100" in result.stderr
    assert "Add 53 bytes, or move that pin." in result.stderr


def test_pools_may_be_named_in_any_letter_case():
    Path("board.toml").write_text(BOARD)
    run("id,lower,upper,size,pools\na,0,2,3,PSRAM\n", "-o out.csv --board board.toml")

    assert rows()[1][-1] == "psram"


@pytest.mark.parametrize("hindrance", ['targets = ["npu"]', "burst_bytes = { cortex-m4 = 999999 }"])
def test_the_boards_target_decides_what_is_reachable_and_fast(hindrance):
    Path("board.toml").write_text(f'target = "cortex-m4"\n{BOARD}{hindrance}\n')
    run(TRACE, "-o out.csv --board board.toml")

    assert {row[-1] for row in rows()[1:]} == {"psram"}


def test_too_small_a_capacity_exits_1_and_says_why():
    result = run(TRACE, "-o out.csv --capacity 4K --plot plan.svg")

    assert result.exit_code == 1
    assert "that is proven. The best plan found is 952 bytes over." in result.stderr
    assert "Alive at time 1, 5,048 bytes in all: 'in' (3,000), 'mid' (2,048)." in result.stderr
    assert [path.name for path in Path().iterdir()] == ["trace.csv"]


def test_a_board_adds_a_pool_column_and_its_plan_reads_back_unchanged():
    Path("board.toml").write_text(BOARD)
    assert "modelled cycles, proven optimal" in run(TRACE, "-o out.csv --board board.toml").output
    assert [row[-1] for row in rows()] == ["pool", "dtcm", "psram", "dtcm"]

    run(Path("out.csv").read_text(), "-o again.csv --board board.toml")
    assert rows("again.csv") == rows()


def test_gzipped_output_holds_the_same_rows():
    run(TRACE)
    run(TRACE, "-o out.csv.gz --time-limit 5")

    assert gzip.decompress(Path("out.csv.gz").read_bytes()) == Path("out.csv").read_bytes()


def test_names_stay_text_in_the_table_the_picture_and_the_terminal():
    names = ['a,"b"', "two\nlines", "one\rline", "</svg><script>", "\x1b[2J", "層", "@main", "=1+1"]
    cells = ['"{}"'.format(name.replace('"', '""')) for name in names]
    trace = "id,lower,upper,size\n" + "".join(f"{cell},0,1,8\n" for cell in cells)
    run(trace, "-o out.csv --plot plan.svg")

    assert [row[0] for row in rows()[1:]] == [*names[:-1], "'=1+1"]
    titles = [title.text for title in ElementTree.parse("plan.svg").findall(".//{*}title")]
    assert len(titles) == len(names)
    assert titles[3].startswith("</svg><script>: 8 bytes")
    assert "\x1b" not in run(trace, "-o out.csv --capacity 1").stderr


def test_names_in_a_legacy_encoding_come_back_byte_for_byte():
    run(TRACE.replace("mid", "caf\xe9").encode("cp1252"), "-o out.csv --plot plan.svg")

    assert b"caf\xe9,1,3,2048,3000" in Path("out.csv").read_bytes()


def test_a_crowded_picture_says_what_it_leaves_out(monkeypatch):
    monkeypatch.setattr(plot, "MOST_BUFFERS_DRAWN", 2)
    run(TRACE, "-o out.csv --plot plan.svg")

    assert "3 buffers (the largest 2 are drawn)" in Path("plan.svg").read_text()
    assert "out:" not in Path("plan.svg").read_text()


def test_planning_imports_nothing_heavy():
    Path("trace.csv").write_text(TRACE)
    command = [sys.executable, "-X", "importtime", "-m", "snugnet", "plan", "trace.csv", "-o", "o"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.split("|")[-1].strip() for line in log.splitlines()}

    assert "snugnet.memory" in imported
    assert not imported & {"numpy", "rich", "tflite", "snugnet.api"}
