"""The web page in a real Chromium, on an engine driven by hand. See also tests/e2e/test_page.py."""

import re

import pytest
from playwright.async_api import expect

from moorage_core.engine import commands as cmd
from moorage_core.model import GangSpec, Taint
from tests.core.actions.admission.owner import Owner
from tests.core.cluster.test_packing import Packed
from tests.core.engine.rig import queue_file, shape
from tests.core.filters.devices.devices import device
from tests.core.server.observe.watched import HOSTILE, Watched, two_teams
from tests.support.browser import browser, page, visit  # noqa: F401

# ruff: noqa: F811
pytestmark = pytest.mark.asyncio(loop_scope="module")

GPU = "nvidia.com/gpu"


class WatchedOwner(Owner, Watched):
    pass


class WatchedPacked(Packed, Watched):
    pass


def queue_row(page, name):
    return page.locator("#queues tr").filter(has=page.get_by_role("link", name=name, exact=True))


async def test_the_focus_stays_on_its_job_when_rows_move(page):
    async with two_teams().serving() as core:
        await visit(page, core.url)
        train = page.locator("#jobs").get_by_role("link", name="train")
        await train.press("Enter")
        await expect(page.locator("#panel")).to_contain_text(core.told("train-2").message[1:])
        core.app("newer", "root.b", created=core.now + 1)
        await expect(page.locator("#jobs tbody tr").first).to_contain_text("newer")
        await page.keyboard.press("Escape")
        await expect(train).to_be_focused()
        core.app("newest", "root.b", created=core.now + 2)
        await expect(page.locator("#jobs tbody tr").first).to_contain_text("newest")
        await expect(train).to_be_focused()

        # If its job leaves the list, it goes to the heading and not to a neighbour.
        await visit(page, core.url, "jobs?state=new")
        await page.get_by_role("link", name="newest").focus()
        core.send(cmd.RemoveApplication("newest"))
        await expect(page.locator("#view-title")).to_be_focused()
    await expect(page.locator("#notice")).to_contain_text(re.compile("does not answer.* old"))


async def test_names_with_markup_stay_text_in_every_view(page):
    rig, labels = Watched(), {"example.com/block": HOSTILE, "example.com/rack": HOSTILE}
    capacity = {HOSTILE: 2, "constructor": 1}
    rig.node(HOSTILE, capacity, HOSTILE, labels, taints=(Taint(HOSTILE, "", "PreferNoSchedule"),))
    rig.app(HOSTILE, user=HOSTILE, kind=HOSTILE)
    rig.asks(HOSTILE, 3, {HOSTILE: 1}, max_runtime=600)
    rig.settle()
    markup = HOSTILE.partition("[")[0]
    async with rig.serving():
        await visit(page, rig.url)
        await page.locator("td.job a").click()
        for part in ("#tiles", "#jobs", "#panel-title", ".summary"):
            await expect(page.locator(part)).to_contain_text(markup)
        for view, part in (("Timeline", "#timeline"), ("Queues", "#queues"), ("Nodes", "#map")):
            await page.get_by_role("link", name=view, exact=True).click()
            await expect(page.locator(part)).to_contain_text(markup)
        await page.locator("#map i").click()
        await expect(page.locator("#panel")).to_contain_text("Taints")
        await visit(page, rig.url, f"jobs?in={markup}&node={markup}&q={markup}")
        for part in ("#refusal", "#panel-body"):
            await expect(page.locator(part)).to_contain_text(markup)
        assert await page.locator("img").count() == 1
        assert await page.evaluate("window.hacked") is None


async def test_a_queue_shows_its_guarantee_an_inherited_limit_and_what_it_is_full_of(page):
    leaf = {"name": "q", "resources": {"guaranteed": {GPU: 1}, "max": {"memory": 100}}}
    rig = Watched([{"name": "p", "resources": {"max": {GPU: 6}}, "queues": [leaf]}])
    rig.node("n1", {"cpu": 8000, "memory": 1000, GPU: 8})
    rig.app("job", "root.p.q")
    rig.ask("pod", "job", {GPU: 3, "memory": 100})
    rig.settle()
    async with rig.serving():
        await visit(page, rig.url, "queues")
        cells = queue_row(page, "q").locator("td")
        shown = ["q Full: Memory", "", "32 borrowed", "1", "6inherited from root.p"]
        await expect(cells).to_contain_text(shown)
        await expect(queue_row(page, "p").locator(".limit")).to_have_text("6")

        # After a restart the core has no nodes for a while.
        rig.send(cmd.SetConfig(queue_file([{"name": "b", "resources": {"max": {"vcore": 1}}}])))
        rig.send(cmd.BeginSnapshot())
        await expect(page.get_by_role("status")).to_have_text("Loading")
        await expect(queue_row(page, "b")).to_be_visible()
        await expect(page.get_by_label("Resource")).to_have_value(GPU)


async def test_borrowing_on_a_nominal_quota_of_zero_is_drawn_as_borrowed(page):
    rig = WatchedOwner()
    rig.machine("n1", 8)
    rig.queue("lender", 4, cohort="all")
    rig.queue("guest", 0, cohort="all")
    rig.start("job", 2, queue="guest")
    async with rig.serving():
        await visit(page, rig.url, "queues")
        row = queue_row(page, "guest")
        await expect(row.locator("td")).to_contain_text(["ClusterQueue", "", "22 borrowed", "0"])
        await expect(row.locator(".use .borrowed")).to_have_attribute("style", "width: 50%;")
        await expect(row.locator(".use .own")).to_have_attribute("style", "width: 0%;")


async def test_a_filter_on_a_queue_that_goes_can_be_cleared(page):
    async with two_teams().serving() as core:
        await visit(page, core.url)
        await page.get_by_label("Queue", exact=True).select_option("root.b")
        await expect(page.locator("#jobs")).to_contain_text("No job matches")
        core.send(cmd.SetConfig(queue_file([{"name": "a"}])))
        await expect(page.locator("#refusal")).to_contain_text("There is no queue 'root.b'")
        await expect(page.get_by_role("status")).to_have_text("Live")
        await page.get_by_role("link", name="Clear the filters").click()
        await expect(page.get_by_role("link", name="train")).to_be_visible()


async def test_a_node_with_no_gpu_does_not_look_idle(page):
    rig = Watched()
    rig.nodes(busy={"cpu": 1000}, idle={"cpu": 1000, GPU: 1})
    rig.ask("daemon", "", 1, node="busy")
    async with rig.serving():
        await visit(page, rig.url, "nodes")
        await expect(page.locator("#map i")).to_have_class(["use-4 plain", "use-0"])
        await page.get_by_label("Resource").select_option(GPU)
        await expect(page.locator("#map i")).to_have_class(["lacking plain", "use-0"])
        await expect(page.locator("#map-key")).to_contain_text("no GPU 1")


async def test_a_node_shows_each_gpus_shares_and_the_list_what_is_stranded(page):
    rig = WatchedPacked()
    rig.gpu_node("n", [device(memory="100", shareable=True, productName="H100")] * 2)
    rig.run("one", share=60)
    rig.run("two", share=30)
    async with rig.serving():
        await visit(page, rig.url, "nodes?node=n")
        shares = [re.compile("^d0.* 60%.* 30%10% free$"), "d1free"]
        await expect(page.locator(".devices tr")).to_have_text(shares)
        await expect(page.locator(".meters tr").first).to_contain_text("0.9 of 2")
        model = ["H100", "", "2", "0.9", "1", "0.1", "0 of 1"]
        await expect(page.locator("#models td")).to_have_text(model)


async def test_an_estimate_that_has_passed_reads_overdue(page):
    rig = Watched()
    rig.node("n1", 4)
    rig.app("slow")
    rig.ask("pod", "slow", 4, max_runtime=30, node="n1")
    rig.app("next", gang=GangSpec(min_members=2))
    rig.asks("next", 2, 2)
    rig.wait(90)
    async with rig.serving():
        await visit(page, rig.url, "jobs?state=waiting")
        await expect(page.locator("td.start")).to_contain_text("overdue")
        await page.get_by_role("link", name="Timeline").click()
        await expect(page.locator("#timeline .track p")).to_contain_text(
            ["overdue", "past its limit"]
        )


async def test_the_theme_follows_the_system_until_one_is_chosen(page):
    light, dark = "rgb(243, 246, 247)", "rgb(12, 20, 27)"
    async with two_teams().serving() as core:
        await page.emulate_media(color_scheme="dark")
        await visit(page, core.url)
        await expect(page.locator("body")).to_have_css("background-color", dark)
        await page.get_by_role("button", name="Light theme").click()
        await page.reload()
        await expect(page.locator("body")).to_have_css("background-color", light)


async def test_the_token_form_replaces_the_panel_and_outlasts_an_outage(page):
    async def enter(token):
        await page.get_by_label("Token", exact=True).fill(token)
        await page.keyboard.press("Enter")

    async with two_teams().serving(token="s3cret") as core:
        await page.goto(f"{core.url}/#/jobs?job=train")
        await enter("wrong")
        await expect(page.locator("#token-problem")).to_contain_text("refused")
        await expect(page.locator("#panel")).to_be_hidden()
        await page.route("**/api/**", lambda route: route.abort())
        await enter("s3cret")
        await expect(page.locator("#notice")).to_contain_text("does not answer")
        await page.unroute("**/api/**")
        await expect(page.locator("#panel")).to_contain_text("Place in line")


async def test_only_the_map_grows_with_the_cluster_and_an_emptied_page_turns_back(page):
    rig = Watched()
    for n in range(5000):
        labels = {"example.com/block": f"b{n // 256}", "example.com/rack": f"r{n // 16}"}
        rig.engine.apply(cmd.AddNode(f"n{n}", {"cpu": 4000}, labels=labels), rig.now)
    for n in range(10_001):
        rig.engine.apply(cmd.AddApplication(f"app{n}", "root.q", created=n + 1), rig.now)
        rig.engine.apply(cmd.PutAsk(f"pod{n}", f"app{n}", shape(1), node=f"n{n % 5000}"), rig.now)
    async with rig.serving():
        await visit(page, rig.url, "jobs?state=running&page=201")
        await expect(page.locator("#range")).to_have_text("10,001 to 10,001 of 10,001")
        rig.engine.apply(cmd.RemoveApplication("app0"), rig.now)
        await expect(page.locator("#range")).to_have_text("9,951 to 10,000 of 10,000")
        await page.get_by_role("link", name="Timeline").click()
        await expect(page.locator("#timeline h3")).to_contain_text("Running 10,000")
        assert await page.locator("*").count() < 1500
        await page.get_by_role("link", name="Nodes").click()
        await expect(page.locator("#map .block")).to_have_count(20)
        await page.locator("#map").press("End")
        await expect(page.locator("#map-tip")).to_contain_text("n4999 · b19 / r312")
