import re

import pytest

from tests.support.pages import ROOT, Page
from tests.support.waiting import eventually

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]


async def test_the_example_prints_what_the_readme_shows(terminal):
    page = Page("README.md")
    page.save_files(terminal.folder)

    node = await terminal.start(page.block("keyspace-cron run tasks.py"), ready="ready, with 2 jobs")
    await eventually(lambda: "succeeded greet" in node.log)

    assert await node.stop() == 0
    for words in ("has 2 handlers: greet, nightly", "At 03:00, every day (Europe/Berlin)", "hello from run"):
        assert words in page.text and words in node.log


async def test_the_crontab_runs_as_the_readme_says(terminal, own_redis):
    swaps = {"crontab -l": "echo '15 2 * * * true'", "redis://redis.internal:6379": own_redis.url}
    page = Page("README.md", swaps)
    node = await terminal.start(page.block("--crontab my.crontab"), ready="ready, with 1 job")
    assert "At 02:15, every day" in node.log
    assert own_redis.admin.keys("*shop*")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
