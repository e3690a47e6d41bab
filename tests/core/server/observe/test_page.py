"""The web page, in a real Chromium."""

import shutil

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

from moorage_core.engine import commands as cmd
from tests.core.engine.rig import shape
from tests.core.server.observe.watched import HOSTILE, Watched, two_teams

pytestmark = pytest.mark.asyncio(loop_scope="module")
expect.set_options(timeout=60_000)

BROWSERS = ("chromium", "chromium-browser", "google-chrome")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    path = next(filter(None, map(shutil.which, BROWSERS)), None)
    if path is None:
        pytest.skip("the page's tests need chromium on PATH")
    async with async_playwright() as driver:
        yield await driver.chromium.launch(executable_path=path)


@pytest_asyncio.fixture(loop_scope="module")
async def page(browser):
    """Fails the test if a script throws, or if the page asks for anything from outside."""
    faults = []
    page = await browser.new_page()
    page.set_default_timeout(60_000)
    page.on("pageerror", faults.append)
    page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
    page.on("request", lambda r: r.url.startswith("http://127.0.0.1:") or faults.append(r.url))
    yield page
    await page.close()
    assert not faults


async def visit(page, core):
    await page.goto(core.url)
    await expect(page.get_by_role("status")).to_have_text("Live")


async def test_it_shows_queues_and_explains_an_application(page):
    async with two_teams().serving() as core:
        await visit(page, core)
        await expect(
            page.get_by_role("img", name="4 used, 2 guaranteed, 4 at most")
        ).to_be_visible()
        await page.get_by_role("button", name="train").click()
        for text in (core.told("train-2").message, "1 of 1", "unknown", "m5.large", "placed on n1"):
            await expect(page.get_by_role("dialog")).to_contain_text(text)


async def test_it_follows_changes_keeps_the_focus_and_says_when_the_core_is_lost(page):
    async with two_teams().serving() as core:
        await visit(page, core)
        await page.get_by_role("button", name="train").focus()
        core.app("newer", "root.b", created=core.now + 1)
        await expect(page.locator("#applications tr").first).to_contain_text("newer")
        await expect(page.get_by_role("button", name="train")).to_be_focused()
    await expect(page.get_by_role("status")).to_contain_text("does not answer")


async def test_names_with_markup_stay_text(page):
    rig = Watched()
    rig.node(HOSTILE, {HOSTILE: 2}, kind=HOSTILE)
    rig.app(HOSTILE, user=HOSTILE)
    rig.asks(HOSTILE, 3, {HOSTILE: 1})
    rig.settle()
    markup = HOSTILE.partition("[")[0]
    async with rig.serving():
        await visit(page, rig)
        await page.locator("#map").focus()
        await page.locator("#applications button").click()
        for part in ("#tiles", "#node-detail strong", "#applications", "#drawer-title", ".summary"):
            await expect(page.locator(part)).to_contain_text(markup)
        assert await page.locator("img").count() == 1
        assert await page.evaluate("window.hacked") is None


async def test_it_can_be_used_by_keyboard_alone(page):
    rig = two_teams()
    rig.node("n2", 1)
    rig.app("other", "root.b")
    async with rig.serving():
        await visit(page, rig)
        for _ in range(3):
            await page.keyboard.press("Tab")
        await page.keyboard.press("Enter")
        await expect(page.locator(".queue")).to_have_count(1)
        for _ in range(4):
            await page.keyboard.press("Tab")
        await page.keyboard.press("ArrowRight")
        await expect(page.locator("#node-detail strong")).to_have_text("n2")
        await page.keyboard.type("/tra")
        await expect(page.locator("#applications tr")).to_have_count(1)
        await page.keyboard.press("Tab")
        await page.keyboard.press("Enter")
        await expect(page.locator("#drawer-title")).to_have_text("train")
        await page.keyboard.press("Escape")
        await expect(page.get_by_role("button", name="train")).to_be_focused()


async def test_the_theme_follows_the_system_until_one_is_chosen(page):
    light, dark = "rgb(243, 246, 247)", "rgb(12, 20, 27)"
    async with two_teams().serving() as core:
        await page.emulate_media(color_scheme="dark")
        await visit(page, core)
        await expect(page.locator("body")).to_have_css("background-color", dark)
        await page.get_by_role("button", name="Light theme").click()
        await page.reload()
        await expect(page.locator("body")).to_have_css("background-color", light)


async def test_it_asks_for_the_token(page):
    async with two_teams().serving(token="s3cret") as core:
        await page.goto(core.url)
        await page.get_by_label("Token", exact=True).fill("wrong")
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("alert")).to_contain_text("refused")
        await page.get_by_label("Token", exact=True).fill("s3cret")
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("button", name="train")).to_be_visible()


async def test_the_page_does_not_grow_with_the_cluster(page):
    rig = Watched()
    for n in range(5000):
        rig.engine.apply(cmd.AddNode(f"n{n:04}", {"cpu": 4000}), rig.now)
    for n in range(1000):
        rig.engine.apply(cmd.AddApplication(f"app{n:03}", "root.q"), rig.now)
        rig.engine.apply(cmd.PutAsk(f"pod{n}", f"app{n:03}", shape(1), node=f"n{n:04}"), rig.now)
    async with rig.serving():
        await visit(page, rig)
        assert await page.locator("*").count() < 700
        await page.get_by_role("button", name="Next").click()
        await expect(page.locator("#range")).to_have_text("26 to 50 of 1,000")
        await page.locator("#map").press("End")
        await expect(page.locator("#node-detail strong")).to_have_text("n4999")
