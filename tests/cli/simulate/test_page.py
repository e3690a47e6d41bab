"""The simulator's report."""

import re
from xml.etree import ElementTree

SVG = "{http://www.w3.org/2000/svg}"


def charts(page):
    return [ElementTree.fromstring(svg) for svg in re.findall("<svg.*?</svg>", page.read_text())]


def test_waits_can_be_compared_and_a_full_clusters_axis_ends_at_100(simulate, tmp_path):
    page = tmp_path / "page.html"
    simulate(["a,4,0,9144.1", "b,4,0,9144.1", "c,4,0,9", "d,4,2364,2370"], "--html", page)
    assert {"2h32m", "0s"} <= set(re.findall("<td>(.*?)</td>", page.read_text()))
    (gpus,) = [each for each in charts(page) if "gpu in use" in each.get("aria-label")]
    ticks = [text.text for text in gpus.iter(f"{SVG}text") if text.get("text-anchor") == "end"]
    assert ticks == ["0", "20", "40", "60", "80", "100"]


def test_when_nothing_ran_it_says_so_and_has_no_empty_frames(simulate, tmp_path):
    page = tmp_path / "page.html"
    simulate(["huge,5,0,9"], "--html", page)
    assert not charts(page)
    assert "No pod ran" in page.read_text()
    assert re.findall("<h2>(.*?)</h2>", page.read_text()) == ["Summary", "Never ran"]
