"""How fast each page of the dashboard answers, and what a reader costs the node that serves it."""

import html
import re

from benchmarks.goals import Figures, Workload, at_most
from benchmarks.harness import Trial, require, settle
from benchmarks.jobs import FLEET
from benchmarks.solo.growth import GROUP, store_fleet
from benchmarks.solo.inputs import late
from benchmarks.solo.load import Traffic
from benchmarks.solo.tools import TOKEN, CommandNode, Http, connect, median_ms, timed
from benchmarks.workloads import FIRES, spaced_fires
from keyspace_cron import Host
from keyspace_cron.client.client import STATE_FILTERS

HOSTS, FAILING, VIEWS = 200, 40, 5
REFRESH_S, TABS = 3, 6
# Each page, and a text that it must show.
PAGES = {
    "/": "later-failing-",
    "/jobs": "later-0",
    "/jobs?state=failing": "later-failing-0",
    "/job?id=later-failing-0": "the first attempt fails",
    "/runs": "later-failing-",
    "/hosts": "host-0",
    "/?span=day": "later-failing-",
    "/jobs?cursor=later-5": "later-50",
    "/jobs?q=later-1": "later-10",
    "/jobs?q=absent": "absent",
    f"/jobs?group={GROUP}": "later-0",
    "/jobs?host=host-7": "job?id=later-",
    f"/jobs?group={GROUP}&host=host-7&state=scheduled&q=7": "job?id=later-",
    **{f"/jobs?state={state}": state for state in STATE_FILTERS if state != "failing"},
    "/groups": GROUP,
    f"/group?name={GROUP}": "later-0",
    "/hosts?q=host-1": "host-10",
    "/nodes": "tick",
    "/job-form": "<form",
    "/job-form?id=later-0": "later-0",
    "/job-form?for=hosts": "host-0",
    f"/group-form?name={GROUP}": GROUP,
    "/host-form?name=host-0": "host-0",
}
SLOWEST_PAGE, ONE_TAB = "ms for the slowest page", " with the overview open"


def populate(trial: Trial) -> CommandNode:
    """A fleet on many hosts, some jobs with a history of failures, and the node that ran those."""
    client = connect(trial)
    for n in range(HOSTS):
        client.put_host(Host(name=f"host-{n}"))
    store_fleet(trial, round(trial.jobs * FLEET), HOSTS)
    node = CommandNode(trial, http=True)
    failing = {"every": "100ms", "max_runs": 20, "overlap": "allow", "handler": "flaky", "kwargs": {"n": 0}}
    client.put_many([failing | {"id": f"later-failing-{n}"} for n in range(FAILING)])
    settle(lambda: None if client.stats().runs.get("failed") == FAILING * 20 else "too few runs failed")
    return node


def search_to_the_end(http: Http, text: str) -> None:
    """Follow the stretches of a search, as the page's script does, until one shows the job."""
    page = http("GET", f"/jobs?q={text}").decode()
    while link := re.search(r"<a [^>]*data-continue[^>]*>", page):
        query = html.unescape(re.findall(r'href="[^"?]*([^"]*)"', link[0])[0])
        page = http("GET", f"/jobs{query}").decode()
    require(f"job?id=later-{text}" in page, "the search did not find the job")


def page_times(trial: Trial, node: CommandNode) -> Figures:
    http = Http(trial, node)

    def view_ms(path: str) -> float:
        return median_ms(
            lambda _: require(PAGES[path].encode() in http("GET", path), f"{path} is wrong"), VIEWS
        )

    took_ms = {path: view_ms(path) for path in PAGES}
    # Every trial must give the same figures, so the slowest is not named among them.
    figures = {SLOWEST_PAGE: max(took_ms.values())}
    figures |= {f"ms for `{path}`": took_ms[path] for path in (*list(PAGES)[:TABS], "/jobs?q=absent")}
    figures["ms for the slowest `/jobs?state=`"] = max(ms for path, ms in took_ms.items() if "state=" in path)
    figures["ms for a search to reach the last job"] = timed(search_to_the_end, http, "failing-9")[0] * 1000
    return figures


def lateness_with(trial: Trial, node: CommandNode, tabs: int) -> Figures:
    base = f"http://127.0.0.1:{node.port}"
    urls = [base + path for path in list(PAGES)[:tabs]]
    reader = Traffic(trial, "pages", tabs / REFRESH_S, login=f"{base}/login?token={TOKEN}", urls=urls)

    def worker(command: str, **arguments: object) -> object:
        if command == "calls" and reader.is_going:
            reader.end()  # Asking for the calls stops the node.
        return node(command, **arguments)

    reader.begin()
    figures = spaced_fires(trial, worker)
    reader.check_pace()
    connect(trial).delete_many([f"job-{n}" for n in range(FIRES)])
    return figures


def dashboard(trial: Trial) -> Figures:
    node = populate(trial)
    figures = page_times(trial, node) | late(lateness_with(trial, node, 1), ONE_TAB)
    return figures | late(
        lateness_with(trial, CommandNode(trial, http=True), TABS), f" with {TABS} pages open"
    )


DASHBOARD = {
    "pages": Workload(
        "The dashboard of a node, with {fleet} jobs",
        dashboard,
        metrics=(*at_most(100, SLOWEST_PAGE), *at_most(10, f"ms late at p99{ONE_TAB}")),
    )
}
