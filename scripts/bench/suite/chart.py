"""Draws a results file as bars. It has no background, and its colours read on white and on black."""

import json
from xml.sax.saxutils import escape

from suite.report import say

NAMES = {
    "tickwell": "Tickwell",
    "quartz": "Quartz, in memory",
    "apscheduler": "APScheduler, in memory",
    "apscheduler-sqlite": "APScheduler, SQLite",
    "celery": "Celery with RedBeat",
}
OURS, THEIRS, INK = "#2f81f7", "#8b949e", "#737b85"
WIDTH, LEFT, LONGEST, ROW = 760, 180, 370, 24


def draw(results, path):
    found = [json.loads(line) for line in results.read_text().splitlines()]
    found = [result for result in found if result.get("apps", 1) == 1]  # as the peers have
    parts, y = [], 0
    for title, measure in (
        ("Runs a second held, with p99 lateness under 1 s", _held),
        ("Runs started a second, when all are due at once", _herd),
        ("Jobs created a second", _created),
    ):
        bars = {system: measure([r for r in found if r["system"] == system]) for system in NAMES}
        if not (bars := {system: bar for system, bar in bars.items() if bar}):
            continue
        y += ROW
        parts.append(f'<text x="0" y="{y}" font-size="15" font-weight="600">{escape(title)}</text>')
        most = max(value for value, _ in bars.values())
        for system, (value, note) in sorted(bars.items(), key=lambda bar: -bar[1][0]):
            y, length = y + ROW, max(1, round(LONGEST * value / most))
            colour = OURS if system == "tickwell" else THEIRS
            parts += [
                f'<text x="{LEFT - 10}" y="{y}" text-anchor="end">{NAMES[system]}</text>',
                f'<rect x="{LEFT}" y="{y - 13}" width="{length}" height="17" rx="2" fill="{colour}"/>',
                f'<text x="{LEFT + length + 8}" y="{y}"><tspan font-weight="600">'
                f"{float(f'{value:.3g}'):,.0f}</tspan> ({escape(note)})</text>",
            ]
        y += ROW // 2
    if not parts:
        raise SystemExit(f"{results} has no steady, ladder, herd or create results to draw")
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y}" viewBox="0 0 {WIDTH} {y}" '
        f'role="img" font-family="system-ui, sans-serif" font-size="13" fill="{INK}">'
    )
    path.write_text("\n".join([opening, "<title>Throughput</title>", *parts, "</svg>\n"]))
    say(f"drew {path}")


def _held(results):
    """The highest rate whose latest trial held."""
    trials = [r for r in results if "held" in r and r["kind"] == "every" and r.get("handler") != "note_plain"]
    latest = {trial["rate"]: trial for trial in trials}
    best = max((trial for trial in latest.values() if trial["held"]), key=lambda t: t["rate"], default=None)
    return best and (best["rate"], f"p99 {best['p99_ms']:,.0f} ms")


def _herd(results):
    herds = [r for r in results if r["workload"] == "herd" and r["kind"] == "every"]
    if herds and (seconds := herds[-1]["all_started_s"]):
        return herds[-1]["jobs"] / seconds, f"{herds[-1]['jobs']:,} in {seconds:.2f} s"
    return None


def _created(results):
    latest = {result["way"]: result for result in results if result["workload"] == "create"}
    best = max(latest.values(), key=lambda result: result["per_s"], default=None)
    return best and (best["per_s"], "single calls" if best["way"] == "single" else f"by {best['way']}")
