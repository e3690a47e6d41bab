"""The web page in a real Chromium, on the pair, a real API server and its controllers."""

import asyncio
import json
import re
import signal
import time
from dataclasses import dataclass

import pytest
import pytest_asyncio
from playwright.async_api import expect

from moorage_api.query_client import QueryClient
from moorage_cli.cluster import devices, objects
from moorage_cli.cluster.crds import install
from moorage_cli.cluster.kubelet import Kubelet
from moorage_shim.kube.meta import format_time
from tests.support import GPU, eventually, job, namespace, node, pod, run_moorage
from tests.support.browser import (  # noqa: F401
    at_both_widths,
    browser,
    is_in_sight,
    page,
    tab_to,
    visit,
)
from tests.support.cleanup import empty_cluster
from tests.support.commands import Programs

# ruff: noqa: F811
pytestmark = pytest.mark.asyncio(loop_scope="module")

BLOCK, RACK, HOUR = "example.com/b", "example.com/r", 3600
STATES = {
    "team/train": "Running",
    "team/etl": "Running",
    "team/huge": "Waiting",
    "team/web": "Running",
    "team/serve": "Running",
    "team/resnet-with-a-name-as-long-as-people-make-them": "Running",
    "team/nb-30": "Running",
    "team/nb-20": "Running",
    "team/gang": "Waiting",
}
RESNET = next(name for name in STATES if "resnet" in name)


def deployment(name, labels=None):
    spec = objects.pod_spec(cpu=1, restartPolicy="Always", nodeSelector={"pool": "cpu"})
    template = {"metadata": {"labels": {"app": name}}, "spec": spec}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "namespace": "team", "labels": labels},
        "spec": {"selector": {"matchLabels": {"app": name}}, "template": template},
    }


def gpu_job(name, pods, gpus, hours, rack="", queue=""):
    where = {RACK: rack} if rack else {}
    needs = {"resources": {GPU: gpus}, "activeDeadlineSeconds": hours * HOUR}
    return job(name, pods=pods, namespace="team", queue=queue, nodeSelector=where, **needs)


def cpu_job(name, **fields):
    made = job(name, namespace="team", nodeSelector={"pool": "cpu"}, **fields)
    made["spec"]["backoffLimit"] = 0
    return made


def notebook(name):
    return pod(name, namespace="team", resourceClaims=[{"name": "gpu", "resourceClaimName": name}])


def cluster():
    quota = {"cpu": 100, "memory": "1Ti", GPU: 24}
    queue = objects.cluster_queue("vision.lab", quota, cohort="research")
    queue["metadata"]["annotations"] = {"moorage.io/budget-gpu-hours": "500"}
    window = [format_time(time.time() + hours * HOUR) for hours in (8, 9)]
    serviced = node("cpu-1")
    serviced["metadata"]["annotations"] = {"moorage.io/maintenance": "/".join(window)}
    preempts = {"preemption": {"withinClusterQueue": "LowerPriority"}}
    return [
        objects.topology("network", BLOCK, RACK),
        *(
            node(f"gpu-{n}", resources={GPU: 4}, labels={BLOCK: f"b{n // 2}", RACK: f"r{n // 2}"})
            for n in range(4)
        ),
        node("cpu-0", cpu=16, labels={"pool": "cpu"}),
        serviced,
        node("lab-0"),
        devices.gpu_class(),
        devices.gpu_slice("lab-0", 1, allowMultipleAllocations=True),
        *(devices.claim(f"nb-{n}", namespace="team", memory=f"{n}Gi") for n in (30, 20)),
        objects.resource_flavor(),
        queue,
        objects.local_queue("lab", "vision.lab", "team"),
        objects.cluster_queue("small", {"cpu": 1, "memory": "1Ti"}, **preempts),
        objects.local_queue("small", "small", "team"),
        objects.workload_priority_class("urgent", 10),
    ]


@dataclass
class World:
    plane: object
    api: object
    kubelet: Kubelet
    programs: Programs
    core: object
    shim: object

    @property
    def url(self):
        return f"http://{self.core.http_address}"

    async def cli(self, *args):
        command = (*args, "--core", self.core.grpc_address)
        done = await asyncio.to_thread(run_moorage, *command, env={"COLUMNS": "200"})
        assert done.returncode == 0, done.stderr
        return done

    async def reaches(self, states):
        async def reached():
            found = {app.owner: app.state for app in await client.applications()}
            assert {name: found.get(name) for name in states} == states
            return True

        async with QueryClient.connect(self.core.grpc_address) as client:
            await eventually(reached, interval=0.2)

    async def pods(self, name):
        selector = f"batch.kubernetes.io/job-name={name}"
        return await self.api.list_all("Pod", "team", labelSelector=selector)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def world(browser, shared_control_plane, scheduler_kubeconfig, tmp_path_factory):
    """`gang` needs every GPU, which `train` and `resnet` hold for three and five hours."""
    plane = shared_control_plane
    programs = Programs(tmp_path_factory.mktemp("page"), lambda: scheduler_kubeconfig)
    async with plane.api() as api:
        kubelet = Kubelet(api)
        task = asyncio.create_task(kubelet.run())
        try:
            await install(api)
            await api.create(namespace("team"))
            await api.create_all(cluster())
            plane.start_controllers("job", "garbagecollector", "deployment", "replicaset")
            core = await programs.core()
            world = World(plane, api, kubelet, programs, core, await programs.shim(core))
            await api.create_all(
                [
                    gpu_job("train", 2, 4, hours=3, rack="r0"),
                    cpu_job("etl"),
                    cpu_job("huge", cpu=99),
                    gpu_job(RESNET.removeprefix("team/"), 2, 3, hours=5, rack="r1", queue="lab"),
                    deployment("web"),
                    notebook("nb-30"),
                    notebook("nb-20"),
                    deployment("serve", {"kueue.x-k8s.io/queue-name": "lab"}),
                ]
            )
            await world.reaches({name: STATES[name] for name in list(STATES)[:-1]})
            await api.create(gpu_job("gang", 4, 4, hours=1, queue="lab"))
            await world.reaches(STATES)
            yield world
        finally:
            task.cancel()
            programs.close()
            plane.stop("kube-controller-manager")
            if "kube-apiserver" not in plane.processes:
                plane.start_api_server()
            await empty_cluster(api)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def told(world):
    """What the command line prints: the rows of `apps` by name, and the others' JSON."""

    async def as_json(*args):
        return json.loads((await world.cli(*args, "--json")).stdout)

    async def reserved():
        answer = await as_json("explain", "job/gang")
        return answer if answer["reservation"] else None

    gang, table = await eventually(reserved), (await world.cli("apps")).stdout.split("\n\n")[0]
    rows = [re.split(r"\s{2,}", line) for line in table.splitlines()[1:]]
    queues = {each["name"]: each for each in await as_json("queues")}
    gpus = (await as_json("nodes", "--gpus"))["models"]
    return {"apps": {row[0]: row for row in rows}, "gang": gang, "queues": queues, "gpus": gpus}


def job_row(page, name):
    return page.locator("#jobs tr").filter(has=page.get_by_role("link", name=name, exact=True))


@at_both_widths
async def test_every_job_has_a_row_of_its_own_that_agrees_with_the_cli(world, told, page):
    await visit(page, world.url)
    for name, state in STATES.items():
        _, queue, cli_state, pods, _, start = told["apps"][name]
        running, total = pods.split("/")
        row = job_row(page, name)
        assert cli_state == state
        await expect(row.locator(".state")).to_have_text(state)
        await expect(row.locator(".queue")).to_have_text(queue)
        await expect(row.locator(".pods")).to_have_text(re.compile(f"^({running} of )?{total}$"))
        await expect(row.locator(".start")).to_have_text(re.compile(f"^{start.strip('-')}"))
    await expect(job_row(page, RESNET).locator(".queue")).to_have_text("vision.lab")
    await expect(job_row(page, "team/huge").locator(".why")).to_contain_text("Insufficient cpu")
    await expect(job_row(page, "team/etl").locator(".why")).to_be_empty()
    await expect(job_row(page, "team/gang").locator(".why")).to_have_text(told["gang"]["summary"])
    await job_row(page, "team/gang").scroll_into_view_if_needed()
    for cell in (".job", ".start", ".why"):
        assert await is_in_sight(job_row(page, "team/gang").locator(cell))

    member = (await world.pods("train"))[0]["metadata"]["name"]
    for text, found in [
        (" job / train ", "team/train"),
        ("team/etl ", "team/etl"),
        (member, "team/train"),
        ("deployment/web", "team/web"),
        ("deployment/serve", "team/serve"),
        ("job.batch/resnet", RESNET),
    ]:
        await page.get_by_role("searchbox").fill(text)
        await expect(page.locator("td.job a")).to_have_text([found])


@at_both_widths
async def test_a_link_holds_the_filters_and_what_is_open_and_back_works(world, told, page):
    await visit(page, world.url)
    await page.get_by_label("Queue", exact=True).select_option(label="vision.lab")
    await page.get_by_role("link", name=re.compile("^Waiting")).click()
    await expect(page.locator("td.job a")).to_have_text(["team/gang"])
    await page.get_by_role("link", name="team/gang").click()
    await page.reload()
    panel = page.locator("#panel")
    await expect(panel).to_contain_text(told["gang"]["reservation"]["summary"], ignore_case=True)
    await panel.get_by_role("link", name="vision.lab").click()
    await page.reload()
    await expect(panel.locator("h2")).to_have_text("vision.lab")
    await page.go_back()
    await expect(panel.locator("h2")).to_have_text("team/gang")
    await page.go_back()
    await expect(panel).to_be_hidden()
    await expect(page.locator("td.job a")).to_have_text(["team/gang"])
    await page.go_back()
    await expect(page.locator("td.job a")).to_have_count(3)


@at_both_widths
async def test_the_map_lights_up_a_gang_and_a_node_names_its_jobs(world, told, page):
    await visit(page, world.url, "jobs?job=job/train")
    await page.get_by_role("link", name="Show on the map").click()
    await expect(page.locator("#map .lit")).to_have_text(["gpu-0", "gpu-1"])
    await expect(page.locator("#map .block h3")).to_contain_text(["b0", "b1", "Other nodes"])
    await expect(page.locator("#map .rack > span")).to_have_text(["r0", "r1"])
    assert [(each["model"], each["used"]) for each in told["gpus"]] == [("", 14), ("H100", 0.625)]
    for cell, figure in (("used", "used"), ("idle", "idle"), ("lost", "stranded")):
        figures = [f"{each[figure]:g}" for each in told["gpus"]]
        await expect(page.locator(f"#models td.{cell}")).to_have_text(figures)
    await page.locator("#map").get_by_text("gpu-2").click()
    panel = page.locator("#panel")
    await expect(panel.locator(".meters tr").first).to_have_text("GPU3 of 4")
    await expect(panel.locator(".devices td:last-child")).to_have_text([*[RESNET] * 3, "free"])
    await expect(panel.locator("[data-key=Jobs]")).to_contain_text(RESNET)
    await expect(panel.locator("[data-key='Reserved for']")).to_contain_text("team/gang")
    await panel.get_by_role("link", name="team/gang").click()
    await expect(page.locator("#map .awaited")).to_have_text(told["gang"]["reservation"]["nodes"])
    await visit(page, world.url, "nodes?node=lab-0")
    for share in ("team/nb-30 37.5%", "team/nb-20 25%", "37.5% free"):
        await expect(panel.locator(".devices tr")).to_contain_text(share)


@at_both_widths
async def test_the_timeline_shows_what_runs_and_when_a_reserved_job_starts(world, told, page):
    await visit(page, world.url, "timeline")

    def lane(name):
        return page.locator(".lane").filter(has=page.get_by_role("link", name=name, exact=True))

    soon = r"in ~(5h|4h5\dm)"
    assert re.fullmatch(soon, told["apps"]["team/gang"][-1])
    await expect(lane("team/gang")).to_contain_text(
        re.compile(f"16\\sGPU.*starts {soon}.*reserved")
    )
    await expect(lane("team/huge")).to_contain_text("start unknown")
    await expect(lane("team/train")).to_contain_text(re.compile(r"ends in ~(3h|2h5\dm)"))
    await expect(lane("team/web")).to_contain_text("no time limit")
    await expect(page.locator(".load")).to_contain_text("14.625 of 17 now")
    await expect(page.get_by_role("region", name="Maintenance")).to_contain_text("1 nodecpu-1")
    before, after = [await lane(name).locator("i").bounding_box() for name in (RESNET, "team/gang")]
    assert before["x"] + before["width"] == pytest.approx(after["x"], abs=2)
    assert await page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    await page.get_by_role("link", name="Queues").click()
    row, queue = page.locator("#queues tr", has_text="vision.lab"), told["queues"]["vision.lab"]
    for cell, figure in (("used", "used"), ("guaranteed", "guaranteed"), ("limit", "max")):
        await expect(row.locator(f".{cell}")).to_have_text(str(queue[figure][GPU]))
    await expect(row.locator("td.waiting")).to_have_text(f"{queue['pending_pods']} pods")
    assert queue["budget"]["gpu_hours"] == 500
    hours = (await row.locator(".budget").inner_text()).splitlines()[0].lstrip("<").split(" of ")
    assert list(map(float, hours)) == [pytest.approx(queue["budget"]["used_gpu_hours"], abs=1), 500]


async def test_all_of_it_works_by_keyboard_alone(world, told, page):
    async def press(name):
        await tab_to(page, page.get_by_role("link", name=name, exact=True).first)
        await page.keyboard.press("Enter")

    title = page.locator("#panel-title")
    await visit(page, world.url)
    await page.keyboard.type("/job/gang")
    await expect(page.locator("td.job a")).to_have_text(["team/gang"])
    await press("team/gang")
    await expect(title).to_be_focused()
    await press("Show on the map")
    await expect(page.locator("#map .awaited")).to_have_count(4)
    await page.keyboard.press("Escape")
    await tab_to(page, page.locator("#map"))
    for key in ("ArrowRight", "ArrowDown", "Enter"):
        await page.keyboard.press(key)
    await expect(title).to_have_text("gpu-3")
    await page.keyboard.press("Escape")
    await expect(page.locator("#map")).to_be_focused()
    await press("Timeline")
    await press("team/train")
    await expect(page.locator("#panel")).to_contain_text("2 running")
    await page.keyboard.press("Escape")
    await expect(page.get_by_role("link", name="team/train")).to_be_focused()
    await press("Queues")
    await press("vision.lab")
    await expect(page.locator("#panel")).to_contain_text("team/gang")


async def test_the_page_and_the_cli_tell_how_each_job_ended(world, page):
    api, urgent = world.api, {"kueue.x-k8s.io/priority-class": "urgent"}
    ends = {"done": "Completed", "broken": "Failed", "gone": "Deleted"}
    jobs = {f"{end}{suffix}": queue for end in ends for suffix, queue in (("", ""), ("-q", "lab"))}
    await api.create_all(cpu_job(name, pods=2, cpu="1m", queue=q) for name, q in jobs.items())
    await api.create(cpu_job("victim", queue="small"))

    async def running():
        pods = [each for name in (*jobs, "victim") for each in await world.pods(name)]
        return [each["status"]["phase"] for each in pods] == ["Running"] * 13

    await eventually(running, interval=0.3)
    for suffix in ("", "-q"):
        for each in await world.pods(f"done{suffix}"):
            await world.kubelet.finish(each)
        # The Job controller then deletes the other pod.
        await world.kubelet.finish((await world.pods(f"broken{suffix}"))[0], succeeded=False)
        await api.delete("Job", f"gone{suffix}", "team")
    await api.create(cpu_job("preemptor", queue="small", labels=urgent))
    await api.patch("Deployment", "serve", {"spec": {"replicas": 0}}, "team")
    states = {f"team/{name}": ends[name.removesuffix("-q")] for name in jobs}
    states |= {"team/victim": "Preempted", "team/serve": "Deleted"}
    await world.reaches(states)
    await visit(page, world.url)
    table = (await world.cli("apps")).stdout
    for name, state in states.items():
        await expect(job_row(page, name).locator(".state")).to_have_text(state)
        assert re.search(rf"^{name} +\S+ +{state} ", table, re.MULTILINE)


async def test_old_data_is_marked_wherever_the_reader_is(world, page):
    async def marked(state, cause):
        await expect(status).to_have_text(state)
        await expect(page.locator("#notice")).to_contain_text(re.compile(f"{cause}.* old"))
        for size in ({"width": 375, "height": 500}, {"width": 1440, "height": 500}):
            await page.set_viewport_size(size)
            await page.evaluate("scrollTo(0, 9999)")
            await eventually(lambda: is_in_sight(page.locator("#notice")))
        assert re.search(f"old: .*{cause}", (await world.cli("queues")).stderr)

    status = page.get_by_role("status")
    await visit(page, world.url, "jobs?job=job/gang")
    world.plane.stop("kube-controller-manager")
    world.plane.stop("kube-apiserver")
    await marked("No API server", "cannot reach the API server")
    world.shim.send_signal(signal.SIGKILL)
    await marked("No shim", "shim is connected")
    await asyncio.to_thread(world.plane.start_api_server)
    await world.programs.shim(world.core)
    await expect(status).to_have_text("Live")
    await expect(page.locator("#notice")).to_be_hidden()
