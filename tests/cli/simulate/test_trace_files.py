"""The simulator's CSV files, as people save them."""

import pytest

from moorage_api.errors import MoorageError
from moorage_cli.simulate import sheet
from moorage_cli.simulate.trace import GPU, read_nodes, read_pods

HEADER = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,"
HEADER += "creation_time,deletion_time,scheduled_time"
CLEAN = f"{HEADER}\né,12000,1.5,1,460,V100|T4,10,100,40\nq,500,64,0,0,,20,50,\n"


def pods(tmp_path, data):
    path = tmp_path / "pods.csv"
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return read_pods(path)


def test_a_pod_runs_from_its_scheduled_time_or_else_its_creation(tmp_path):
    ran, never = pods(tmp_path, CLEAN)
    assert (ran.name, ran.created, ran.runtime, never.runtime) == ("é", 10, 60, 30)
    assert dict(ran.requests) == {"cpu": 12000, "memory": 3 * 2**19, GPU: 1}
    assert ran.models == ("T4", "V100")


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        "sep=;\n" + CLEAN.replace(",", ";").replace("1.5", "1,5"),
        CLEAN.replace(HEADER, HEADER.upper().replace("_", " ")),
        "Jobs of March, all teams\n\n" + CLEAN.replace("\n", "\n\n,,,,\n"),
        CLEAN.replace("12000", '"12,000"').replace("500", "5.00E+02"),
        CLEAN.replace("20,50,", "20.0,50,NA"),
        CLEAN.replace("\nq", f"\n{HEADER}\nq"),
    ],
)
def test_a_file_from_a_spreadsheet_reads_like_a_clean_one(tmp_path, saved):
    assert pods(tmp_path, saved) == pods(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (CLEAN.replace("500", "lots"), "line 3, column cpu_milli: 'lots' is not a number"),
        (CLEAN.replace("500", "-5"), "line 3, column cpu_milli: '-5' is not a number of zero"),
        (CLEAN.replace("500", "0.5"), "line 3, column cpu_milli: '0.5' is not a whole number"),
        (CLEAN.replace("500", "1e99"), "line 3, column cpu_milli: '1e99' is over the limit"),
        (CLEAN.replace(",50,", ",5,"), "line 3, column deletion_time: it is earlier than creation"),
        (CLEAN.replace("q,", "é,"), "line 3, column name: 'é' is on line 2 already"),
        (CLEAN + "Total,1,1,1,1,,1,1,1\n", "line 4, column name: .* row of sums"),
        (CLEAN + "r,1\n", "line 4, column creation_time: a number is needed"),
        (CLEAN + "r,1,1,1,1,,1,1,1,1\n", "line 4: 10 cells, but the header has 9"),
        (
            CLEAN.replace(",", ";").replace("12000", "12.000"),
            "line 2, column cpu_milli: .*thousands",
        ),
        (CLEAN.replace("num_gpu", "gpus"), "lacks the column.s. num_gpu"),
        (b"PK\x03\x04", "save it as CSV"),
    ],
)
def test_a_bad_row_is_named_with_its_line_and_column(tmp_path, bad, message):
    with pytest.raises(MoorageError, match=message):
        pods(tmp_path, bad)


def test_a_file_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(sheet, "MAX_BYTES", 50)
    with pytest.raises(MoorageError, match="larger than 50 bytes"):
        pods(tmp_path, CLEAN)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(MoorageError, match=r"nodes\.csv: cannot be read"):
        read_nodes(tmp_path / "nodes.csv")
