from xml.etree import ElementTree

import pytest

from moorage_api.errors import MoorageError
from moorage_cli.report import BarChart, Heading, LineChart, Table, Text, render_page, write_report

SVG = "{http://www.w3.org/2000/svg}"
MARKUP = '"><script>alert(1)</script>&'


def test_markup_in_names_stays_text():
    charts = [
        LineChart(MARKUP, MARKUP, MARKUP, {MARKUP: [(0, 1), (1, 2)]}),
        BarChart(MARKUP, MARKUP, {MARKUP: {MARKUP: 1}}),
    ]
    page = render_page(
        MARKUP, [Heading(MARKUP), Text(MARKUP), Table([MARKUP], [[MARKUP]]), *charts]
    )
    assert "<script" not in page
    for chart in charts:
        assert ElementTree.fromstring(chart.html()).get("aria-label") == MARKUP


def test_a_long_series_is_thinned_but_keeps_its_spike():
    points = [(x, 100 if x == 54_321 else 1) for x in range(100_000)]
    svg = ElementTree.fromstring(LineChart("t", "x", "y", {"s": points}).html())
    drawn = svg.find(f"{SVG}polyline").get("points").split()
    assert len(drawn) < 1000
    assert len({point.split(",")[1] for point in drawn}) == 2


def test_a_line_does_not_hide_an_equal_one_and_a_hair_above_100_adds_no_ticks():
    line = [(0, 0), (1, 100.0000001)]
    svg = ElementTree.fromstring(LineChart("t", "x", "y", {"a": line, "b": line}, 100).html())
    under, over = (float(each.get("stroke-width")) for each in svg.iter(f"{SVG}polyline"))
    assert under >= over + 2
    assert "150" not in [text.text for text in svg.iter(f"{SVG}text")]


def test_bars_are_drawn_in_proportion():
    svg = ElementTree.fromstring(BarChart("t", "s", {"a": {"x": 1, "y": 4}}).html())
    short, long = (float(r.get("width")) for r in svg.iter(f"{SVG}rect") if r.get("x") is None)
    assert long == 4 * short


@pytest.mark.parametrize(
    "chart",
    [
        LineChart("t", "x", "y", {}),
        LineChart("t", "x", "y", {"s": [(0, 0)]}),
        BarChart("t", "s", {"a": {"x": 0}}),
    ],
)
def test_a_chart_of_nothing_still_draws(chart):
    assert ElementTree.fromstring(chart.html()).tag == f"{SVG}svg"


def test_tables_round_numbers_and_show_gaps():
    html = Table(["a", "b", "c"], [[12345.678, 0.12345, None]]).html()
    assert ">12,346<" in html and ">0.123<" in html and ">-<" in html


def test_an_unwritable_report_names_the_file(tmp_path):
    with pytest.raises(MoorageError, match=r"cannot write .*page\.html"):
        write_report(tmp_path / "missing" / "page.html", "")


def test_a_bar_can_be_labelled_as_its_table_is():
    assert ">6h59m<" in BarChart("t", "s", {"a": {"x": 25140}}, lambda _: "6h59m").html()
