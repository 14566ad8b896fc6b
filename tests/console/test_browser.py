"""The console in Chromium."""

import re

import pytest
from playwright.sync_api import TimeoutError as PlaywrightTimeout
from playwright.sync_api import expect, sync_playwright

from harness import eventually, free_port, program

OFF_THE_NETWORK = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
HOSTILE = "</pre></textarea>\"'><img src=x onerror=alert(1)><script>alert(2)</script>{{7*7}}"

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def context():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=OFF_THE_NETWORK)
        yield browser.new_context(timezone_id="Asia/Tokyo", locale="en-GB")
        browser.close()


@pytest.fixture(scope="module")
def tab(context):
    return context.new_page()


@pytest.fixture
def page(site, context, tab):
    """Signed in. A script error, a breach of the content policy or a request elsewhere fails the test."""
    faults = []
    watchers = {
        "pageerror": lambda error: faults.append(error),
        "dialog": lambda dialog: faults.append(dialog) or dialog.dismiss(),
        "console": lambda entry: "Content Security Policy" in entry.text and faults.append(entry.text),
        "request": lambda request: request.url.startswith(site.url) or faults.append(request.url),
    }
    for event, watcher in watchers.items():
        tab.on(event, watcher)
    context.request.post(f"{site.url}/signin", form={"token": site.token}, max_redirects=0)
    tab.set_viewport_size({"width": 1200, "height": 700})
    yield tab
    for event, watcher in watchers.items():
        tab.remove_listener(event, watcher)
    assert not faults


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def test_the_link_signs_in_once_and_a_token_at_any_time(site, context, page):
    link = site.brokers[0].wait_for(r"http://\S+/link/\S+")[0]
    context.clear_cookies()
    page.goto(link)
    expect(page.locator("h1")).to_contain_text("Overview")
    button(page, "Sign out").click()
    page.wait_for_url("**/signin")
    page.goto(link)
    expect(page.locator("main")).to_contain_text("has been used")

    page.goto(f"{site.url}/jobs?state=paused")
    for token in ("wrong", site.token):
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        if token == "wrong":
            expect(page.get_by_role("alert")).to_contain_text("unknown")
    expect(page).to_have_url(f"{site.url}/jobs?state=paused")


def test_create_a_job_see_it_run_and_read_its_records(site, admin, page):
    page.goto(f"{site.url}/jobs/new")
    page.get_by_label("Name").fill("hello")
    page.get_by_label("App").fill("first")
    page.get_by_label("Time zone").fill("Europe/Berlin")
    page.get_by_label("Cron expression").fill("30 18 * * *")
    expect(page.locator("#preview")).to_contain_text("At 18:30 every day (Europe/Berlin)")
    expect(page.locator("#preview li")).to_have_text([re.compile("18:30:00 CES?T")] * 5)

    page.get_by_text("Second delay").click()
    page.get_by_label("Delay", exact=True).fill("1ms")
    page.get_by_text("Shell", exact=True).click()
    page.get_by_label("Command").fill("echo hi from the form")
    button(page, "Create job").click()
    delay = page.get_by_label("Delay", exact=True)
    expect(delay).to_have_accessible_description(re.compile("100ms"))
    expect(delay).to_be_focused()
    delay.fill("300ms")
    page.keyboard.press("Enter")

    expect(page.locator("#flash")).to_have_text("Created first/hello.")
    page.locator("#runs tr", has_text="Succeeded").last.get_by_role("link").first.click()
    expect(page.locator("#output")).to_contain_text("hi from the form")
    page.get_by_role("link", name="first/hello").click()
    button(page, "Pause").click()
    expect(button(page, "Resume")).to_be_visible()
    assert admin.jobs.get("first/hello").paused

    page.get_by_role("link", name="Historical execution records").click()
    expect(page.locator("#total dd")).to_have_text([re.compile("^[1-9]"), re.compile("^[1-9]"), "0"])
    expect(page.locator("#recent tr").first).to_have_text(re.compile(r"Succeeded.*shell\s+1\s+1\s+0", re.S))

    button(page, "Delete").click()
    button(page.get_by_role("dialog"), "Go back").click()
    assert admin.jobs.get("first/hello")
    button(page, "Delete").click()
    button(page.get_by_role("dialog"), "Delete").click()
    expect(page.locator("#flash")).to_have_text("Deleted first/hello.")
    assert not admin.jobs.list(app="first").all()


def test_a_slow_script_does_not_let_a_delete_through_unasked(site, admin, page):
    held = []
    admin.jobs.put("slow/kept", handler="echo")
    page.route("**/morph.js", lambda route: held.append(route))
    with page.expect_request("**/morph.js"):
        page.goto(f"{site.url}/jobs/slow/kept", wait_until="commit")
    with pytest.raises(PlaywrightTimeout):
        button(page, "Delete").click(timeout=1500)
    for route in held:
        route.continue_()
    page.unroute("**/morph.js")
    button(page, "Delete").click()
    button(page.get_by_role("dialog"), "Go back").click()
    assert admin.jobs.get("slow/kept")


def test_the_records_of_a_grid_are_by_level(site, admin, page):
    admin.jobs.put("grids/five", handler="split", distribution="grid")
    admin.jobs.run("grids/five").wait(20)
    page.goto(f"{site.url}/jobs?app=grids")
    page.get_by_role("link", name="Last: Failed").click()
    expect(page.locator("#recent td div")).to_have_text(["split", "piece", "1", "5", "1", "4", "0", "1"])
    page.locator("#recent a").click()
    expect(page.locator("#tasks")).to_contain_text("ZeroDivisionError")


def test_a_task_s_error_stays_open_and_follows_updates(site, admin, page):
    admin.jobs.put("shards/two", handler="fail", shards=[1, 2])
    first, second = (admin.jobs.run("shards/two", params={"message": word}).wait(20) for word in ("ab", "cd"))
    page.goto(f"{site.url}/runs/{first.id}")
    page.locator("#tasks summary").first.click()
    # As after a retry, the next update has another error in the same row.
    page.evaluate("path => history.replaceState(null, '', path)", f"/runs/{second.id}")
    expect(page.locator("#tasks details[open] pre")).to_have_text("ValueError: cd")


def test_an_edit_and_a_copy_change_only_what_was_typed(site, admin, page):
    admin.jobs.put(
        "edits/rich",
        description=f"\n{HOSTILE}\r\nsecond line ",
        every="6h",
        timezone="Europe/Berlin",
        end="2061-10-30T01:30:00.250Z",
        script={"interpreter": "sh", "source": "\n\necho a\r\n\techo b\n\n"},
        params={"big": 2**70, "z": 1.0, "a": None},
        env={"LINES": " a\nb ", "B": "x=y"},
        shards=["a", 1],
        retry_delay="0s",
        alerts={"enabled": False, "on": ["recovery", "failure"]},
    )
    before = admin.jobs.get("edits/rich")
    page.goto(f"{site.url}/jobs/edits/rich/edit")
    admin.jobs.update("edits/rich", priority=3)
    page.get_by_label("Retries", exact=True).fill("2")
    button(page, "Save changes").click()
    expect(page.locator("#flash")).to_have_text("Saved edits/rich.")
    after = admin.jobs.get("edits/rich")
    assert after.definition() == before.definition() | {"retries": 2, "priority": 3}
    assert after.next_times == before.next_times

    page.get_by_role("link", name="Copy").click()
    button(page, "Create job").click()
    expect(page.locator("#flash")).to_have_text("Created edits/rich-copy.")
    assert admin.jobs.get("edits/rich-copy").definition() == after.definition() | {"name": "rich-copy"}


def test_watch_the_role_move(site, admin, page):
    holder = admin.status().scheduler
    [spare] = {"s1", "s2"} - {holder}
    page.goto(site.url)
    expect(page.locator("#holder")).to_have_text(holder)
    admin.servers.promote(spare)
    expect(page.locator("#holder")).to_have_text(spare)

    page.get_by_role("link", name="All servers").click()
    for action, name, shown in (("Promote", holder, "Scheduler"), ("Drain", spare, "Drained")):
        button(page, f"{action} {name}").click()
        button(page.get_by_role("dialog"), action).click()
        expect(page.locator(f"#server-{name}")).to_contain_text(shown)
    button(page, f"Resume {spare}").click()
    expect(page.locator(f"#server-{spare}")).not_to_contain_text("Drained")
    assert admin.status().scheduler == holder


def test_live_output_keeps_focus_scroll_and_selection_until_cancel_and_retry(site, admin, page):
    admin.jobs.put("live/chatter", handler="chatter")
    page.goto(f"{site.url}/jobs/live/chatter")
    button(page, "Run now").click()
    page.wait_for_url("**/runs/*")
    output = page.locator("#output pre")
    expect(output).to_contain_text("line 40")
    first = page.url

    output.focus()
    output.evaluate("pre => { pre.scrollTop = 30; scrollTo(0, 50); }")
    expect(output).not_to_have_text(output.text_content())
    assert output.evaluate("pre => [pre === document.activeElement, pre.scrollTop, scrollY]") == [
        True,
        30,
        50,
    ]

    selected = output.evaluate("pre => (getSelection().selectAllChildren(pre), getSelection().toString())")
    expect(page.locator("#live")).to_have_text("Paused")
    assert page.evaluate("getSelection().toString()") == selected

    button(page, "Cancel run").click()
    button(page.get_by_role("dialog"), "Cancel run").click()
    page.evaluate("getSelection().empty()")
    button(page, "Retry").click()
    expect(page).not_to_have_url(first)
    assert admin.runs.get(first.rpartition("/")[2]).state == "cancelled"
    assert admin.runs.cancel(page.url.rpartition("/")[2]).trigger == "retry"


def test_it_works_by_keyboard(site, admin, page):
    admin.jobs.put_many(
        {"app": "keys", "name": name, "handler": "echo"} for name in ("apple", "apricot", "fig")
    )
    page.goto(site.url)
    page.keyboard.type("gj")
    page.wait_for_url("**/jobs")
    page.keyboard.type("/keys/ap")
    expect(page.locator("#jobs tr")).to_have_count(2)
    expect(page.get_by_role("searchbox")).to_be_focused()
    page.keyboard.press("Escape")
    page.keyboard.type("jj")
    admin.jobs.put("keys/ape", handler="echo")
    expect(page.locator("#jobs tr")).to_have_count(3)
    page.keyboard.press("Enter")
    page.wait_for_url("**/jobs/keys/apricot")
    page.keyboard.type("e")
    expect(page.locator("h1")).to_have_text("Edit keys/apricot")


def test_hostile_text_stays_text_and_every_page_fits_a_phone(site, admin, page):
    admin.channels.put("dead", f"http://127.0.0.1:{free_port()}/secret-path")
    admin.flows.put("odd", when='gauge("<img src=x>") > 1', then={"new_jobs": "queue"})
    name = "n" * 128
    fields = {"description": HOSTILE, "params": {"message": HOSTILE}, "tags": {"tag": HOSTILE}}
    admin.jobs.put(f"hostile/{name}", handler="fail", alerts={"notify": ["dead"]}, **fields)
    admin.jobs.put("hostile/echo", handler="echo", **fields)
    admin.jobs.put("hostile/shell", shell='echo "$TEXT"', env={"TEXT": HOSTILE})
    runs = [admin.jobs.run(f"hostile/{job}").wait(20).id for job in (name, "echo", "shell")]
    eventually(lambda: admin.alerts.list(app="hostile").all())

    job = f"/jobs/hostile/{name}"
    paths = [
        "/",
        "/jobs?app=hostile",
        job,
        f"{job}/records",
        f"{job}/definition",
        f"{job}/edit",
        "/runs?app=hostile",
    ]
    paths += [*(f"/runs/{run}" for run in runs), "/flows", "/flows/odd", "/servers/<img src=x>"]
    page.set_viewport_size({"width": 360, "height": 700})
    for path in [*paths, "/servers", "/servers/s1", "/apps", "/alerts"]:
        page.goto(site.url + path)
        if path in paths:
            expect(page.locator("main")).to_contain_text("<img src=x")
        found = page.evaluate(
            "[document.querySelector('main img, main script'), document.documentElement.scrollWidth]"
        )
        assert found == [None, 360], path
        assert "secret-path" not in page.content()
    button(page, "Send a test to dead").click()
    expect(page.locator("#flash")).to_contain_text("did not take the test alert")


def test_the_theme_follows_the_system_until_it_is_switched(site, page):
    def is_dark():
        return int(page.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]")) < 128

    page.emulate_media(color_scheme="dark")
    page.goto(f"{site.url}/apps")
    assert is_dark()
    page.locator("#theme").click()
    page.reload()
    assert not is_dark()
