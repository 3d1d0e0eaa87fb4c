"""The timeline page in Chromium, against SQL on the same recording."""

import csv
import sqlite3
from contextlib import closing

import pytest

import long_jobs
import traces
from browser import Viewer, chromium
from programs import Program, forward
from snapshots import MIB, column, every_feature, query, write
from timelines import (
    HOSTILE,
    LIVE,
    failing_job,
    hostile_job,
    idle_recording,
    layered_job,
    moments,
    spilling_job,
    stitching_rows,
    totals,
)

ACTIVATIONS, SPILLED = "#1ba441", "#8250df"


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def view(browser, unfrag):
    """Makes and opens a page. No test may leave a problem in one."""
    opened = []

    def open_page(source, *flags, **options):
        path = unfrag.cwd / f"{len(opened)}.html"
        unfrag("timeline", source, "-o", path, "--no-open", *flags)
        opened.append(Viewer(browser, path, **options))
        return opened[-1]

    yield open_page
    for viewer in opened:
        viewer.page.close()
        assert viewer.problems == []


@pytest.fixture(scope="module")
def failed(module_unfrag):
    module_unfrag("import", failing_job(module_unfrag.cwd / "job.pickle"), "-o", "job.db")
    return module_unfrag.cwd / "job.db"


@pytest.fixture(scope="module")
def stitched(module_unfrag):
    trace = traces.write(module_unfrag.cwd / "holes.csv", *stitching_rows())
    module_unfrag("replay", trace, "--policy", "stitch", "--memory", "440MiB", "--record", "s.db")
    return module_unfrag.cwd / "s.db"


def test_it_opens_at_the_oom_under_the_reports_verdict(view, unfrag, failed):
    page = view(failed)
    (oom,) = unfrag.json("report", failed)["devices"][0]["ooms"]
    assert oom["summary"].lower() in page.text("#verdict h2").lower()
    assert "OOM" in page.text(".where")
    assert [page.totals()] == query(failed, "SELECT live, reserved FROM ooms")
    assert page.holders() == [holder["bytes"] for holder in oom["holders"]]
    assert f"{oom['gaps']['count']} gaps" in page.text(".gaps")
    assert "train.py:31 90.0 MiB" in page.text(".pins")
    assert oom["gaps"]["pins"][0]["gap_bytes"] == 90 * MIB


@pytest.mark.parametrize("name", ["failed", "stitched"])
def test_the_figures_at_any_event_are_those_of_sql(view, request, name):
    recording = request.getfixturevalue(name)
    page, seqs = view(recording), moments(recording)
    for event in range(0, len(seqs), 11):
        page.show(f"at={event}")
        assert page.event() == event
        assert page.totals() == totals(recording, seqs[event])
        assert sum(page.holders()) == page.totals()[0]


def test_a_click_on_a_block_gives_its_life_and_stack(view, failed):
    page, seqs = view(failed), moments(failed)
    page.press("p", "+")
    points = ((across / 10, up / 10) for across in range(9, 0, -1) for up in range(9, 0, -1))
    point = next(p for p in points if page.color(".addresses", *p) == ACTIVATIONS)
    page.click(".addresses", position=page.place(".addresses", *point))
    shown = page.block()
    sql = "SELECT size, address, stream, alloc_seq, free_seq, stack_id FROM blocks WHERE id = ?"
    ((size, address, stream, born, freed, stack),) = query(failed, sql, shown["Id"])
    assert (shown["Size"], shown["Address"]) == (f"{size:,} bytes", hex(address))
    assert shown["Stream"] == str(stream)
    assert f"event {seqs.index(born)}," in shown["Allocated"]
    assert born <= seqs[page.event()] < (freed or seqs[-1] + 1)
    assert "model.py" in page.text("#block li.site")
    page.click("#block button:has-text('more frames')")
    sql = "SELECT function, file, line FROM stack_frames WHERE stack_id = ? ORDER BY depth"
    frames = [f"{name}\n{file}:{line}" for name, file, line in query(failed, sql, stack)]
    assert page.page.locator("#block ol").first.locator("li").all_inner_texts() == frames


def test_a_click_on_a_gap_gives_the_line_that_pins_it(view, failed):
    page = view(failed)
    points = ((0.99, up / 50) for up in range(1, 50))
    gaps = [p for p in points if page.color(".addresses", *p) in ("#fdebdc", "#f0a875")]
    page.click(".addresses", position=page.place(".addresses", *gaps[len(gaps) // 2]))
    assert page.block()["Line"].endswith("train.py:31")
    assert page.block()["Pins"].startswith("18.0 MiB")


def test_findings_link_to_their_moments(view, failed):
    page = view(failed, view="at=3")
    page.click("#verdict dt:text-is('Gaps') + dd button")
    assert "OOM" in page.text(".where")
    assert page.block()["Line"].endswith("train.py:31")


def test_a_finding_outside_the_chosen_steps_has_no_link(view, unfrag, failed):
    assert view(failed, "--steps", "2:3").page.locator("#verdict button:enabled").count() == 0
    twins = traces.write(unfrag.cwd / "t.csv", *["alloc,1,1000,0", "free,1,,", "step,,,"] * 3)
    for steps, reachable in (("1", True), ("2", False)):
        link = view(twins, "--steps", steps).page.locator("#verdict button").first
        assert link.is_enabled() == reachable


def test_zooms_pans_and_jumps(view, failed):
    page, seqs = view(failed), moments(failed)
    page.page.locator(".overview").hover(position=page.place(".overview", 0.5, 0.5))
    page.page.keyboard.down("Control")
    page.page.mouse.wheel(0, -100)
    page.page.keyboard.up("Control")
    page.settle()
    zoomed = page.view()
    assert 0 < zoomed["from"] < len(seqs) / 2 < zoomed["to"] < len(seqs)
    chart = page.page.locator(".overview")
    start, end = (page.place(".overview", across, 0.5) for across in (0.5, 0.4))
    chart.drag_to(chart, source_position=start, target_position=end)
    width = zoomed["to"] - zoomed["from"]
    assert page.view()["from"] == pytest.approx(zoomed["from"] + width / 10, abs=1)

    def highest(where):
        return max(
            totals(failed, seq)[0] for seq in column(failed, f"SELECT seq FROM events {where}")
        )

    page.page.fill("#step", "2")
    page.press("Enter", "Escape")
    assert page.totals()[0] == highest("WHERE step = 2")
    page.press("]")
    assert page.totals()[0] == highest("WHERE step = 3")
    page.click("#peak")
    assert page.totals()[0] == highest("")
    page.press("o", "ArrowLeft")
    assert page.event() == len(seqs) - 2


def test_search_filters_and_sorting(view, failed):
    page, seq = view(failed), moments(failed)[-1]
    frames = "stack_id IN (SELECT stack_id FROM stack_frames WHERE {})"
    for search, where in [
        ("_INIT_group", frames.format("function = '_init_group'")),
        ("model.py:9", frames.format("file LIKE '%model.py' AND line = 9")),
        ("> 8MiB", f"size > {8 * MIB}"),
        ("2 MiB", f"size = {2 * MIB}"),
        ("<=8m adam", frames.format("file LIKE '%adam.py'")),
    ]:
        page.page.fill("#search", search)
        page.settle()
        assert [sum(page.holders())] == column(failed, f"SELECT sum(size) {LIVE} AND {where}", seq)
    page.click("#clear")
    page.page.select_option("#role", "parameters")
    page.settle()
    assert page.holders() == [32 * MIB]
    assert page.text("#flame button").endswith("32.0 MiB")
    page.click("#clear")
    page.click("#sort-bytes")
    assert page.holders() == sorted(page.holders())


def test_the_url_keeps_the_view(view, failed):
    page = view(failed)
    page.press("p", "+", "j", "t")
    page.page.fill("#search", "a&b=#c")
    page.page.wait_for_url("**search=*")
    before = page.event(), page.block(), page.color(".overview", 0.3, 0.1)
    page.page.reload()
    page.page.locator("#block dl").wait_for()
    assert (page.event(), page.block(), page.color(".overview", 0.3, 0.1)) == before
    assert page.page.input_value("#search") == "a&b=#c"
    assert page.page.evaluate("getComputedStyle(document.body).colorScheme") == "dark"
    page.show("from=9e99&to=x&at=1e9&low=7&high=-1&device=5&run=3&block=99999&sort=no&by=no")
    assert "OOM" in page.text(".where")


def test_devices_and_streams(view, unfrag):
    page = view(write(unfrag.cwd / "two.pickle", every_feature()))
    assert "OOM" in page.text(".where")
    page.page.select_option("#device", "1")
    page.settle()
    assert "No OOM" in page.text("#verdict")
    trace = traces.write(unfrag.cwd / "t.csv", "alloc,1,1000,0", "alloc,2,500,7")
    page = view(trace)
    page.page.select_option("#stream", "7")
    page.settle()
    assert page.holders() == [500]


def test_compare_shows_the_other_policy_at_the_same_event(view, unfrag, stitched):
    page = view(stitched, "--compare")
    unfrag(
        "replay",
        stitched,
        "--policy",
        "caching",
        "--memory",
        "440MiB",
        "--record",
        "c.db",
        code=None,
    )
    other = unfrag.cwd / "c.db"
    assert "caching" in page.text(".pane:nth-child(2) h2")
    for event in (5, 16):
        page.show(f"at={event}")
        assert page.totals(0) == totals(stitched, moments(stitched)[event])
        assert page.totals(1) == totals(other, moments(other)[event])
    assert "(1 stitched)" in page.text(".gaps")
    page.press("j")
    assert page.block()["Stitched"].endswith("runs of pages")


def test_a_long_run_keeps_its_peaks_and_steps_gives_any_part(view, unfrag):
    def rows():
        for step in range(1, 3001):
            yield from (("alloc", i, 4096 + 512 * (step % 7), 0) for i in range(200))
            spike = {700: 900 * MIB, 2200: 500 * MIB}.get(step, MIB)
            yield from (("alloc", 200, spike, 0), ("free", 200, "", ""))
            yield from (("free", i, "", "") for i in range(200))
            yield "step", "", "", ""

    trace = traces.write(unfrag.cwd / "long.csv", *rows())
    page = view(trace)
    assert "1,209,000 events is summarised" in page.text("#summary")
    assert (page.event(), page.totals()[0]) == (699 * 403 + 201, 900 * MIB + 200 * 4096)
    page.press("ArrowLeft")
    assert page.event() == 699 * 403 + 200
    # The lesser spike lasts one event in 1,209,000, and still has its column.
    across = (2199 * 403 + 201) / 1_209_000
    assert "#1f6fc4" in [page.color(".overview", across + dx / 2000, 0.4) for dx in range(-3, 4)]
    page.show(f"at={2199 * 403 + 201}")
    assert page.totals()[0] == sum(page.holders()) == 500 * MIB + 200 * (4096 + 512 * 2)
    page = view(trace, "--steps", "2200:2201", view=f"at={2199 * 403 + 17}")
    assert "summarised" not in page.text("#summary")
    assert (page.event(), page.totals()[0]) == (2199 * 403 + 17, 17 * (4096 + 512 * 2))


def test_the_tree_of_modules_opens_filters_and_colours(view, unfrag, failed):
    assert view(failed).page.locator("#by-module").is_hidden()
    page = view(layered_job(unfrag))

    def rows():
        names = page.page.locator("#modules td:first-child > span > :last-child").all_inner_texts()
        sizes = [size // MIB for size in page.exact("#modules td.number span")]
        return list(zip(names, sizes, strict=True))

    rest = [("attn.qkv", 24), ("head", 6), ("made outside modules", 50)]
    assert rows() == [("model.layers.*", 118), ("mlp", 94), *rest]
    page.click("[aria-label='Open model.layers.*.mlp']")
    assert rows() == [("model.layers.*", 118), ("mlp", 94), ("up", 64), ("down", 30), *rest]
    page.click("#modules button:text-is('up')")
    assert page.holders() == [60 * MIB, 4 * MIB]
    assert page.text("#clear") == "✕ Only model.layers.*.mlp.up"
    page.click("#verdict button:text-is('model.layers.*.attn')")
    assert page.holders() == [24 * MIB]
    page.show("by=module")
    assert "model.layers.*.attn" in page.text("#legend")


def test_markup_in_names_stays_text(view, unfrag):
    unfrag("import", hostile_job(unfrag.cwd / "job.pickle"), "-o", "<i>.db")
    with closing(sqlite3.connect(unfrag.cwd / "<i>.db")) as database, database:
        database.execute("INSERT INTO labels VALUES (1, ?)", [HOSTILE])
        database.execute("UPDATE contexts SET scope_id = 1, tag_id = 1")
        database.execute("UPDATE recording SET command = ?", [HOSTILE])
    page = view("<i>.db")
    page.press("j")
    for part in ("#block li", "#flame", "#command", "#holders", "#modules"):
        assert HOSTILE in page.text(part)
    assert page.block()["Scope"] == HOSTILE
    assert page.page.locator("img, i").count() == 0


def test_a_phone_needs_no_sideways_scrolling(view, failed):
    page = view(failed, "--compare", width=375, has_touch=True, is_mobile=True)
    page.page.locator(".pages").first.tap(position={"x": 70, "y": 14})
    page.settle()
    assert page.block()["Size"] == f"{8 * MIB:,} bytes"
    assert page.page.evaluate("document.documentElement.scrollWidth") == 375


def test_an_empty_recording_says_so(view, unfrag):
    page = view(idle_recording(unfrag))
    assert "no events" in page.text("#summary")
    assert page.totals() == (0, 0)


@pytest.mark.check_all
def test_every_public_snapshot_opens_at_its_peak(view, shared):
    with (shared / "snapshots" / "EXPECTED.tsv").open() as file:
        expected = list(csv.DictReader(file, delimiter="\t"))
    assert expected
    for row in expected:
        page = view(shared / "snapshots" / f"{row['name']}.pickle.gz")
        page.press("p", "j")
        assert page.totals()[0] == int(row["peak_live"]), row["name"]
        assert page.block()["Size"]
        page.page.close()


def test_spilled_memory_lies_above_the_card_and_off_the_map(view, root, build, unfrag):
    viewer = view(spilling_job(root, build, unfrag.cwd / "spilled.db"))
    assert viewer.text("#verdict h2").startswith("Spilled to host memory: the job is too large")
    assert viewer.totals()[0] == 30 * MIB
    assert viewer.exact(".readout .spilled") == [12 * MIB]
    assert viewer.exact(".readout .not-live") == [viewer.totals()[1] - 18 * MIB]
    peak = 5.5 / 34.5  # event 5, of about 34
    assert viewer.color(".overview", peak, 0.8) == SPILLED != viewer.color(".overview", peak, 0.3)
    assert viewer.page.locator("#verdict button:disabled").count() == 0
    viewer.show("block=5")
    assert "host memory" in viewer.block()["Spilled"]


def test_an_oom_that_was_caught_is_said_to_be(view, unfrag):
    program = Program()
    program.fail(900 * MIB, forward(5))
    program.step(MIB)
    viewer = view(program.save(unfrag.cwd / "caught.pickle"))
    assert viewer.text("#verdict h2").startswith("Out of memory, but it went on")


def test_omitted_steps_are_named_and_the_others_keep_their_numbers(view, unfrag, build, tmp_path):
    long_jobs.record(build, tmp_path / "long.db", long_jobs.SMALLEST_LIMIT, 900, "spike")
    (device,) = unfrag.json("report", "long.db")["devices"]
    page = view("long.db", "--compare")
    assert f"of steps {device['omissions'][0]['first_step']} to " in page.text("#summary")
    assert f"step {device['at']['step']}," in page.text(".where")
    assert page.totals() == (device["peak_live"], device["at"]["reserved"])
    page.page.fill("#step", "899")
    page.press("Enter")
    assert "step 899," in page.text(".where")
    assert (
        page.totals()[0]
        == unfrag.json("report", "long.db", "--at", 899)["devices"][0]["at"]["live"]
    )
