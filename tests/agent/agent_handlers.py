"""What the agents in these tests run."""

import asyncio
import contextvars
import io
import itertools
import os
import signal
import sys
import threading
import time
from pathlib import Path

from tickwell import Map, gauge, handler

variable = contextvars.ContextVar("variable", default="clean")


def everywhere(function):
    """Declares NAME_plain, NAME_async and NAME_isolated."""

    async def awaited(ctx):
        return function(ctx)

    handler(name=f"{function.__name__}_plain")(function)
    handler(name=f"{function.__name__}_async")(awaited)
    return handler(name=f"{function.__name__}_isolated", isolated=True)(function)


@everywhere
def facts(ctx):
    ctx.log.info("hello %s", ctx.params["who"])
    ctx.log.debug("too fine")
    names = ("job", "run_id", "task_id", "attempt", "scheduled_at", "server", "item", "index", "count")
    return {name: getattr(ctx, name) for name in names} | {"token": os.environ.get("TICKWELL_TOKEN")}


@everywhere
def misbehave(ctx):
    match ctx.params["how"]:
        case "raise":
            raise ValueError("private detail")
        case "exit":
            sys.exit(3)
        case "cancel":
            raise asyncio.CancelledError
        case "close":
            raise GeneratorExit
        case "set":
            return {1, 2}
        case "large":
            return "x" * 2_000_000
        case "map":
            return Map("square_plain", [1])


@everywhere
def taint(ctx):
    found = variable.get()
    variable.set("tainted")
    return found


@everywhere
def split(ctx):
    return Map(ctx.params["to"], (number for number in range(ctx.params["count"])))


@everywhere
def split_lazily(ctx):
    async def numbers():
        for number in range(ctx.params["count"]):
            yield number

    return Map(ctx.params["to"], numbers())


@everywhere
def square(ctx):
    if ctx.item == ctx.params.get("bad"):
        raise ValueError(f"cannot square {ctx.item}")
    return ctx.item**2


@everywhere
def tally(ctx):
    return {
        "sum": sum(r.value for r in ctx.results if r.ok and r.level.startswith("square")),
        "errors": [r.error for r in ctx.results if not r.ok],
    }


@handler
def bulky(ctx):
    return "x" * 1_000_000


@handler(isolated=True)
def weigh(ctx):
    return [len(result.value) for result in ctx.results]


@handler
def distinct(ctx):
    return sorted({r.value for r in ctx.results if r.value})


@handler(isolated=True)
def endless(ctx):
    return Map("square_plain", itertools.chain([1], itertools.repeat("x" * 70_000)))


@handler(isolated=True)
def untidy(ctx):
    print(ctx.params["how"], os.getcwd(), signal.alarm(600))
    os.chdir("/")
    match ctx.params["how"]:
        case "close":
            sys.stdout.close()
        case "buffer":
            sys.stdout = io.TextIOWrapper(sys.stdout.buffer)
            print("held back")
        case "detach":
            sys.stdout.detach()
        case "reopen":
            sys.stdout = os.fdopen(1, "w")
        case "capture":
            sys.stdout = io.StringIO()
        case "silence":
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    return os.getpid()


@handler(isolated=True)
def chatty(ctx):
    ctx.log.getChild("part").info("x" * 3_000_000)


@handler(isolated=True)
def crash(ctx):
    Path(ctx.params["pid"]).write_text(str(os.getpid()))
    print("last words")
    os._exit(7)


@handler(isolated=True)
def forking(ctx):
    if not (child := os.fork()):
        sys.exit(5)
    os.waitpid(child, 0)
    return "parent"


@handler(isolated=True)
def afterthought(ctx):
    def later():
        while not os.path.exists(ctx.params["when"]):
            time.sleep(0.01)
        # More than a pipe holds, so that it returns only once the agent has read the start.
        print("private" + " " * 1_000_000)
        os.remove(ctx.params["when"])

    threading.Thread(target=later).start()


@handler(isolated=True)
def own_pid(ctx):
    if ctx.params:
        Path(ctx.params["folder"], str(os.getpid())).touch()
        time.sleep(60)
    return os.getpid()


@handler(isolated=True)
def spin(ctx):
    Path(ctx.params["pid"]).write_text(str(os.getpid()))
    while True:
        pass


@handler(isolated=True)
async def worker_facts(ctx):
    await asyncio.sleep(0)
    gauge("from-worker", 3)
    return {"pid": os.getpid(), "grpc": "grpc" in sys.modules}


@handler
async def exit_in_task(ctx):
    async def leave():
        sys.exit(1)

    await asyncio.create_task(leave())


@handler
async def nap(ctx):
    ctx.log.info("napping")
    await asyncio.sleep(ctx.params["seconds"])
    return "rested"


@everywhere
def block(ctx):
    """Deaf to cancellation, until a file appears."""
    ctx.log.info("blocked")
    while not os.path.exists(ctx.params["until"]):
        time.sleep(0.02)


class Crowd:
    lock = threading.Lock()
    released = threading.Event()
    now = most = 0

    def __enter__(self):
        with self.lock:
            Crowd.now += 1
            Crowd.most = max(Crowd.most, Crowd.now)

    def __exit__(self, *_):
        with self.lock:
            Crowd.now -= 1


@handler
def crowd_in(ctx):
    with Crowd():
        Crowd.released.wait()


@handler
async def crowd_past(ctx):
    with Crowd():
        while Crowd.most < ctx.params["full"]:
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.02)


@handler
async def crowd(ctx):
    counts = [Crowd.now, Crowd.most]
    if ctx.params.get("release"):
        Crowd.released.set()
    return counts
