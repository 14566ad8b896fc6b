"""Who gets what from the broker's HTTP port, asked without a browser."""

import html
import re
import socket
import subprocess

import pytest
import requests
from aiohttp import CookieJar, web
from aiohttp.test_utils import TestClient, TestServer

from harness import Cluster, eventually, program
from tickwell.broker.http import build_app
from tickwell.console.app import Console
from tickwell.model import limits

ROLES = ["viewer", "operator", "admin"]
# Every route, under the least role that may use it. One that is missing here fails the walk.
ACCESS = {
    "anyone": "GET /static, HEAD /static, GET /signin, POST /signin, GET /link/{code}, "
    "GET /healthz, HEAD /healthz, GET /metrics",
    "viewer": "GET /, GET /apps, GET /jobs, GET /jobs/{app}/{name}, GET /jobs/{app}/{name}/records, "
    "GET /jobs/{app}/{name}/definition, GET /runs, GET /runs/{id}, GET /runs/{id}/output, GET /servers, "
    "GET /servers/{name}, GET /flows, GET /flows/{name}, GET /alerts, POST /signout",
    "operator": "GET /jobs/new, POST /jobs/new, POST /jobs/preview, GET /jobs/{app}/{name}/edit, "
    "POST /jobs/{app}/{name}/edit, GET /jobs/{app}/{name}/copy, POST /jobs/{app}/{name}/copy, "
    "POST /jobs/{app}/{name}/run, POST /jobs/{app}/{name}/pause, POST /jobs/{app}/{name}/resume, "
    "POST /jobs/{app}/{name}/delete, POST /runs/{id}/cancel, POST /runs/{id}/retry",
    "admin": "POST /servers/{name}/drain, POST /servers/{name}/resume, POST /servers/{name}/promote, "
    "POST /flows/{name}/delete, POST /channels/{name}/test",
}
LEAST_ROLE = {tuple(route.split()): role for role, routes in ACCESS.items() for route in routes.split(", ")}
ROUTES = [
    (each.method, each.resource.canonical) for each in build_app(None, None, local=True).router.routes()
]
PAGES = [route for route in ROUTES if LEAST_ROLE.get(route) != "anyone"]


class Visitor(requests.Session):
    def __init__(self, url, token=None):
        super().__init__()
        self.url, self.csrf, self.trust_env = url, "", False
        if token:
            assert self.ask("POST", "/signin", {"token": token}).status_code == 303
            self.csrf = re.search(r'name="csrf" value="(.*?)"', self.ask("GET", "/apps").text)[1]

    def ask(self, verb, path, form=None, **headers):
        data = {"csrf": self.csrf} | (form or {}) if verb == "POST" else None
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        return self.request(
            verb, self.url + path, data=data, headers=headers, allow_redirects=False, timeout=30
        )


@pytest.fixture(scope="module")
def tokens(admin):
    made = {role: admin.tokens.create(f"walk-{role}", role=role).secret for role in [*ROLES, "agent"]}
    return made | {"stranger": admin.tokens.create("stranger", role="admin", apps="elsewhere").secret}


@pytest.fixture
def fill(admin):
    """Makes a route's path name things that exist, in the app `hidden`."""
    admin.jobs.put("hidden/payroll", handler="fail", params={"message": "salaries"})
    admin.flows.put("walked", when="queued > 999999", then={"new_jobs": "queue"})
    run = admin.jobs.run("hidden/payroll").wait(20)
    names = {"jobs": "payroll", "servers": "s1", "flows": "walked"}

    def filled(verb, path):
        section = path.split("/")[1]
        name = "absent" if verb == "POST" and section != "jobs" else names.get(section)  # harms no other test
        return path.format(app="hidden", name=name, id=run.id)

    return filled


def in_harmless_order(routes):
    return sorted(routes, key=lambda route: (route[1] == "/signout", route[1].endswith("/delete")))


def test_every_route_has_been_given_to_someone():
    assert set(ROUTES) == set(LEAST_ROLE)


@pytest.mark.parametrize("credential", ["none", "wrong", "token as cookie", "token as header"])
def test_every_page_is_closed_without_a_session(site, fill, credential):
    visitor, name = Visitor(site.url), f"tickwell-{site.url.rpartition(':')[2]}"
    headers = {
        "none": {},
        "wrong": {"Cookie": f"{name}=wrong"},
        "token as cookie": {"Cookie": f"{name}={site.token}"},
        "token as header": {"Authorization": f"Bearer {site.token}"},
    }[credential]
    for verb, path in PAGES:
        answer = visitor.ask(verb, fill(verb, path), **headers)
        assert answer.status_code == 303 and answer.headers["Location"].startswith("/signin"), path


@pytest.mark.parametrize("role", ROLES)
def test_each_role_gets_its_own_routes_and_no_others(site, tokens, fill, role):
    visitor = Visitor(site.url, tokens[role])
    for verb, path in in_harmless_order(PAGES):
        code = visitor.ask(verb, fill(verb, path)).status_code
        if ROLES.index(role) < ROLES.index(LEAST_ROLE[verb, path]):
            assert code == 403, (verb, path)
        else:
            assert code in ((200,) if verb == "GET" else (200, 303, 400, 404, 409)), (verb, path)


def test_another_apps_token_sees_and_changes_nothing(site, admin, tokens, fill):
    visitor, before = Visitor(site.url, tokens["stranger"]), admin.jobs.get("hidden/payroll")
    for verb, path in in_harmless_order(PAGES):
        answer = visitor.ask(verb, fill(verb, path))
        if "{app}" in path or "{id}" in path or LEAST_ROLE[verb, path] == "admin":
            assert answer.status_code in (403, 404), (verb, path)
        else:
            assert "payroll" not in answer.text and "hidden/" not in answer.text, (verb, path)
        assert "salaries" not in answer.text
    assert admin.jobs.get("hidden/payroll") == before


@pytest.mark.parametrize("role", [*ROLES, "stranger"])
def test_pages_offer_only_what_the_token_may_do(site, tokens, fill, role):
    visitor, offered = Visitor(site.url, tokens[role]), set()
    for verb, path in PAGES:
        if verb == "GET":
            offered |= set(
                re.findall(
                    r'(?:action|href)="/[^"]*/(new|edit|run|retry|drain)"',
                    visitor.ask(verb, fill(verb, path)).text,
                )
            )
    operator = {"new", "edit", "run", "retry"}
    assert (
        offered
        == {"viewer": set(), "operator": operator, "admin": operator | {"drain"}, "stranger": {"new"}}[role]
    )


async def test_a_route_that_nobody_has_opened_is_closed(site):
    async def forgotten(request):
        return web.Response(text="secret")

    async with site.async_client() as client:
        console = Console(client, local=True)
        console.app.router.add_get("/forgotten", forgotten)
        async with TestClient(TestServer(console.app), cookie_jar=CookieJar(unsafe=True)) as browser:
            assert (await browser.get("/forgotten")).url.path == "/signin"
            await browser.post("/signin", data={"token": site.token})
            assert (await browser.get("/forgotten")).status == 403


@pytest.mark.parametrize(
    ("token", "code"), [("", 401), ("wrong", 401), ("t\u00f6k\nen", 401), ("agent", 403)]
)
def test_a_bad_token_does_not_sign_in(site, tokens, token, code):
    answer = Visitor(site.url).ask("POST", "/signin", {"token": tokens.get(token, token)})
    assert answer.status_code == code and "Set-Cookie" not in answer.headers


def test_signing_out_and_revoking_end_a_session(site, admin):
    token = admin.tokens.create("leaver", role="viewer").secret
    first, second = Visitor(site.url, token), Visitor(site.url, token)
    [cookie] = first.cookies
    assert token not in cookie.value and cookie.has_nonstandard_attr("HttpOnly")
    first.ask("POST", "/signout")
    assert first.ask("GET", "/", Cookie=f"{cookie.name}={cookie.value}").status_code == 303
    assert second.ask("GET", "/").status_code == 200
    admin.tokens.revoke("leaver")
    assert second.ask("GET", "/").status_code == 303


def test_no_post_is_taken_from_another_site_or_without_the_csrf_token(site, fill):
    visitor = Visitor(site.url, site.token)
    for verb, path in ROUTES:
        if verb == "POST":
            answers = [
                visitor.ask(verb, fill(verb, path), Origin="http://127.0.0.1:1"),
                visitor.ask(verb, fill(verb, path), Origin="null"),
                visitor.ask(verb, fill(verb, path), Sec_Fetch_Site="same-site"),
            ]
            if path != "/signin":
                answers.append(visitor.ask(verb, fill(verb, path), {"csrf": "\u00e9"}))
            assert {answer.status_code for answer in answers} == {403}, path


def test_a_foreign_host_name_is_refused_on_loopback(site):
    visitor = Visitor(site.url)
    for host, code in [
        ("rebound.test", 403),
        ("127.0.0.1.rebound.test:80", 403),
        ("localhost:1", 200),
        ("[::1]", 200),
    ]:
        assert {visitor.ask("GET", path, Host=host).status_code for path in ("/signin", "/metrics")} == {code}


def test_every_answer_carries_the_content_security_policy(site):
    for path in ("/", "/signin", "/static/console.js", "/static/absent", "/healthz"):
        policy = Visitor(site.url).ask("GET", path).headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy


def test_metrics_need_a_token_unless_asked_for_locally(site, tokens):
    visitor = Visitor(site.url)
    assert "tickwell_" in visitor.ask("GET", "/metrics").text
    codes = {
        name: visitor.ask("GET", "/metrics", X_Forwarded_For="x", Authorization=f"Bearer {token}").status_code
        for name, token in (tokens | {"wrong": "wrong"}).items()
    }
    assert codes == dict.fromkeys(ROLES, 200) | {"agent": 403, "stranger": 403, "wrong": 401}


def test_bad_input_gets_a_page_that_says_so(site):
    visitor = Visitor(site.url, site.token)
    for path, code in {
        "/nowhere": 404,
        "/jobs/absent/job": 404,
        "/jobs/a%20b/%00": 400,
        "/jobs?page=junk": 400,
        "/jobs?app=half%20a&tag==,x&search=%ff&sub_app=9": 200,
        "/runs?app=half%20a": 200,
        "/runs?state=sleepy": 400,
        "/runs/junk": 400,
        "/runs/ffff-1": 404,
        "/servers/absent": 404,
        "/flows/absent": 404,
    }.items():
        assert visitor.ask("GET", path).status_code == code, path
    assert visitor.ask("POST", "/jobs/new", {"shell": "x" * limits.CONSOLE_FORM_BYTES}).status_code == 413


def test_a_run_page_is_bounded_and_the_download_has_the_rest(site, admin):
    shards = list(range(limits.CONSOLE_TASKS + 1))
    admin.jobs.put("bounded/wide", handler="echo", shards=shards, params="x" * 1500)
    run, visitor = admin.jobs.run("bounded/wide").wait(30), Visitor(site.url, site.token)

    def whole():
        return visitor.ask("GET", f"/runs/{run.id}/output").text.count("x" * 1500) == len(shards)

    eventually(whole)
    page = visitor.ask("GET", f"/runs/{run.id}").text
    assert f"{limits.CONSOLE_TASKS} of {len(shards)}" in page and "download it for the rest" in page
    assert len("".join(re.findall(r"data-follow>\n(.*?)</pre>", page, re.S))) == limits.CONSOLE_OUTPUT_BYTES


def test_jobs_are_filtered_and_paged(site, admin):
    admin.apps.update("paged", jobs_per_sub_app=40)
    admin.jobs.put_many(
        {"app": "paged", "name": f"j{n:02}", "handler": "echo", "tags": {"tens": n // 10}, "paused": n == 7}
        for n in range(60)
    )
    visitor = Visitor(site.url, site.token)

    def listed(path):
        page = visitor.ask("GET", path).text
        more = re.search(r'rel="next" href="(.*?)"', page)
        return [int(n) for n in re.findall(r'id="job-paged/j(\d+)', page)] + (
            listed(html.unescape(more[1])) if more else []
        )

    assert listed("/jobs?app=paged") == list(range(60))
    assert listed("/jobs?app=paged&sub_app=paged-2") == list(range(40, 60))
    assert listed("/jobs?tag=tens%3D2") == list(range(20, 30))
    assert listed("/jobs?search=PAGED/J0&state=paused") == [7]


def test_a_taken_port_is_one_clear_line(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken, Cluster(tmp_path) as cluster:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        done = cluster.run("up", "--listen", "127.0.0.1:0", "--http", address)
    [line] = done.stderr.splitlines()
    assert done.returncode and "--http" in line and f"{address} is in use" in line


def test_https_works_with_a_certificate_that_names_no_local_address(cluster, authority, tmp_path):
    (tmp_path / "names").write_text("subjectAltName = DNS:*.tickwell.test")
    cert, folder = tmp_path / "cert.pem", authority.ca.parent
    sign = "x509 -req -in request.pem -CA ca.pem -CAkey ca-key.pem -set_serial 2 -extfile"
    subprocess.run(
        [program("openssl"), *sign.split(), tmp_path / "names", "-out", cert],
        cwd=folder,
        check=True,
        capture_output=True,
    )
    broker = cluster.broker("--tls-cert", cert, "--tls-key", authority.key, wait=False)
    token, visitor = cluster.token, Visitor(f"https://{broker.ready().http}")
    visitor.verify = str(authority.ca)
    visitor.get_adapter("https://").init_poolmanager(1, 1, assert_hostname="console.tickwell.test")

    assert "Secure" in visitor.ask("POST", "/signin", {"token": token}).headers["Set-Cookie"]
    assert [visitor.ask("GET", path).status_code for path in ("/healthz", "/metrics")] == [200, 401]
    empty = {"/": "No jobs yet", "/jobs": "No jobs yet", "/apps": "No apps yet", "/servers": "No servers yet"}
    for path, advice in (
        empty | {"/runs": "No runs yet", "/flows": "No flows yet", "/alerts": "No alerts"}
    ).items():
        assert advice in visitor.ask("GET", path).text
