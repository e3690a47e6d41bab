"""A real Chromium for a module's tests. They must all run in the module's event loop."""

import shutil

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
DESKTOP, PHONE = {"width": 1440, "height": 900}, {"width": 375, "height": 740}
# The page's pause between two updates is cut short, which is all that the tests wait for.
HURRY = """
const later = setTimeout;
window.setTimeout = (call, ms) => later(call, ms >= 2000 ? 250 : ms);
"""

expect.set_options(timeout=60_000)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    path = next(filter(None, map(shutil.which, BROWSERS)), None)
    if path is None:
        pytest.skip("the page's tests need chromium on PATH")
    async with async_playwright() as driver:
        yield await driver.chromium.launch(executable_path=path)


@pytest_asyncio.fixture(loop_scope="module")
async def page(browser, request):
    """Fails the test if a script throws, or if the page asks for anything from outside."""
    faults = []
    page = await browser.new_page(viewport=getattr(request, "param", DESKTOP))
    await page.add_init_script(HURRY)
    page.set_default_timeout(60_000)
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
    page.on("request", lambda r: r.url.startswith("http://127.0.0.1:") or faults.append(r.url))
    yield page
    await page.close()
    assert not faults, faults


at_both_widths = pytest.mark.parametrize(
    "page", [DESKTOP, PHONE], ids=["desktop", "phone"], indirect=True
)


async def visit(page, url, address="jobs"):
    await page.goto(f"{url}/#/{address}")
    await expect(page.get_by_role("status")).to_have_text("Live")


async def tab_to(page, target):
    """Presses Tab until `target` has the focus."""
    await expect(target).to_be_visible()
    for _ in range(80):
        if await target.evaluate("element => element === document.activeElement"):
            return
        await page.keyboard.press("Tab")
    raise AssertionError(f"Tab does not reach {target}")


async def is_in_sight(target):
    """All of its width is on the screen, and nothing covers it."""
    return await target.evaluate("""element => {
        const { left, right, top, bottom } = element.getBoundingClientRect();
        const above = document.elementFromPoint((left + right) / 2, (top + bottom) / 2);
        return left >= 0 && right <= innerWidth && element.contains(above);
    }""")
