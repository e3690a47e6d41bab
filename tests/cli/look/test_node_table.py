from moorage_api.v1.query_pb2 import NodeInfo
from moorage_cli.look.tables import node_tables
from moorage_cli.look.text import show

YEAR_2100 = 4_102_444_800


def test_a_node_shows_when_its_maintenance_begins_or_ends(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    windows = {"now": (1, YEAR_2100), "later": (YEAR_2100 + 60, YEAR_2100 + 120)}
    nodes = [
        NodeInfo(name=name, schedulable=True, maintenance=[{"start": start, "end": end}])
        for name, (start, end) in windows.items()
    ]
    show(*node_tables(nodes))
    _, now, until, later, *then = (line.split() for line in capsys.readouterr().out.splitlines())
    assert (now[2:4], until) == (["maintenance", "until"], ["2100-01-01T00:00:00Z"])
    assert (later[2], then) == ("open", [["maintenance", "from"], ["2100-01-01T00:01:00Z"]])
