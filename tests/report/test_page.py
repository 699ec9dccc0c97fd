import shutil
from urllib.parse import urlencode

import pytest
from browser import CHROMIUM, Browser
from made_up import PROBLEMS, write_results
from project import ROOT

from kernelpipe.report.render import write_report
from kernelpipe.results.tables import write_table

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on PATH (Debian's chromium)")

NAME = "</script><script>console.error('ran')</script> <img src=x> | $a$"
TABLE = "[...document.querySelectorAll('.table')].find(table => table.textContent.includes('Weight × time'))"
SHOWN = f"[...{TABLE}.querySelectorAll('tbody tr:not([hidden]) td:first-child a')].map(a => a.textContent)"
HEADING = "document.querySelector('dialog h2').textContent"


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    # The times cross from µs to ms, so sorting them as text would go wrong.
    times = {"a-1": [(40 - place) * 1e-4 for place in range(40)], "b-1": [1e-2] * 40, "c-1": ["crash"] * 40}
    # In the search, a-2 was lucky on the first problem.
    times["a-2"] = [1e-3] + [None] * 39
    changes = {(0, "a-2"): {"final": False}, (0, "a-1"): {"scratch_bytes": 4096}}
    write_results(folder, times, names=[NAME], selected=["a-1"], changes=changes)
    write_table(
        folder / "card/builds.parquet", [{"variant": v, "status": "ok", "log": f"{v}: {NAME}"} for v in times]
    )
    return write_report(folder, NAME) / "index.html"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


def test_reader_sorts_filters_and_follows_a_row_to_its_source(browser, page):
    browser.open(page)
    assert browser.evaluate("document.querySelector('h1').textContent") == NAME
    assert browser.evaluate(SHOWN)[:2] == [NAME, "layer1"] and len(browser.evaluate(SHOWN)) == 25

    browser.click(f"[...{TABLE}.querySelectorAll('th')].find(head => head.textContent === 'Time')")
    browser.click(f"{TABLE}.querySelector('.tools button')")
    assert browser.evaluate(SHOWN) == [*(f"layer{place}" for place in range(39, 0, -1)), NAME]

    browser.click(f"{TABLE}.querySelector('input')")
    browser.call("Input.insertText", text="<IMG")
    assert browser.evaluate(SHOWN) == [NAME]

    browser.click(f"{TABLE}.querySelector('tbody tr:not([hidden]) a')")
    browser.wait("document.querySelector('dialog').open")
    source = "document.getElementById('source').textContent"
    assert browser.evaluate(source) == (page.parents[1] / "card/sources/a-1.cl").read_text()
    assert browser.evaluate("document.getElementById('build-log').textContent") == f"a-1: {NAME}"
    facts = browser.evaluate("document.querySelector('dl').textContent")
    assert all(words in facts for words in (NAME, "Verdictpass", "Time4 ms", "Scratch4,096 bytes"))
    assert browser.evaluate(HEADING) == "a TILE=8 UNROLL=0"

    browser.click("[...document.querySelectorAll('dialog tbody a')].find(a => a.textContent === 'c-1')")
    browser.wait(f"{source}.includes('c-1')")
    assert "it ended with crash" in browser.evaluate("document.querySelector('dl').textContent")
    browser.click("document.querySelector('dialog form button')")
    browser.wait("!document.querySelector('dialog').open && !location.hash.includes('=')")

    browser.evaluate(
        "Promise.all([...document.images].map(image => (image.loading = 'eager', image.decode())))"
    )
    assert browser.complaints == []
    assert all(url.startswith((page.parent.as_uri(), "data:")) for url in browser.requests)


def follow(browser, page, fragment):
    browser.open(page)
    browser.evaluate(f"location.hash = '{fragment}'")
    browser.wait("document.querySelector('dialog').open")


def test_dialog_keeps_the_searchs_times_apart_from_the_finals(browser, page):
    follow(browser, page, urlencode({"device": "card", "problem": PROBLEMS[0]}))
    tables = "[...document.querySelectorAll('dialog tbody')]"
    names = browser.evaluate(f"{tables}.map(body => [...body.querySelectorAll('a')].map(a => a.text))")
    assert names == [["a-1", "b-1"], ["a-2", "c-1"]]
    assert "do not compare these" in browser.evaluate("document.querySelector('dialog').textContent")


def test_links_name_ids_and_those_by_position_still_open(browser, page):
    follow(browser, page, "row=0,-1,1")
    assert browser.evaluate(HEADING) == "b TILE=16 UNROLL=0"
    assert browser.evaluate(f"{TABLE}.querySelector('tbody a').hash") == "#" + urlencode(
        {"device": "card", "problem": PROBLEMS[0], "variant": "a-1"}
    )
    follow(browser, page, "device=card&variant=gone-1")
    assert "no such row" in browser.evaluate("document.querySelector('dialog').textContent")


def test_source_can_be_copied_and_downloaded(browser, page):
    follow(browser, page, "device=card&variant=b-1")
    source = (page.parents[1] / "card/sources/b-1.cl").read_text()
    link = "document.querySelector('dialog a[download]')"
    assert browser.evaluate(f"{link}.download") == "b-1.cl"
    assert browser.evaluate(f"fetch({link}.href).then(answer => answer.text())") == source
    browser.evaluate("navigator.clipboard.writeText = async (text) => { window.copied = text; }")
    browser.click(f"{link}.previousSibling")
    assert browser.evaluate("window.copied") == source


def test_filter_box_and_table_agree_after_back(browser, page):
    browser.open(page)
    browser.click(f"{TABLE}.querySelector('input')")
    browser.call("Input.insertText", text="layer39")
    browser.call("Page.navigate", url=page.with_name("summary.txt").as_uri())
    browser.wait("location.pathname.endsWith('summary.txt')")
    browser.back()
    browser.wait(f"document.readyState === 'complete' && {TABLE}")
    browser.wait(f"{SHOWN}.length === ({TABLE}.querySelector('input').value ? 1 : 25)")


def test_table_fits_a_wide_screen_and_keeps_its_names_in_view_on_a_phone(browser, page):
    box = f"{TABLE}.querySelector('.scroll')"
    browser.open(page, width=1920)
    assert browser.evaluate(f"{box}.scrollWidth <= {box}.clientWidth")
    browser.open(page, width=360, height=700)
    assert browser.evaluate("document.documentElement.scrollWidth") <= 360
    assert browser.evaluate(f"{box}.scrollLeft = 999, {box}.scrollLeft") > 100
    assert browser.evaluate(f"{box}.querySelector('td').getBoundingClientRect().left") >= 0
    browser.open(page, width=390)
    # A figure is drawn at little more than a phone's width, so its labels shrink little.
    image = "document.images[0]"
    browser.evaluate(f"{image}.loading = 'eager', {image}.decode()")
    assert browser.evaluate(f"{image}.width / {image}.naturalWidth") > 0.75


def test_table_with_four_baselines_and_long_names_fits_a_wide_screen(browser, tmp_path):
    folder = shutil.copytree(ROOT / "results/published/transformer/data", tmp_path / "results")
    browser.open(write_report(folder, "Layers") / "index.html", width=1920)
    assert browser.evaluate(
        "[...document.querySelectorAll('.scroll')].every(b => b.scrollWidth <= b.clientWidth)"
    )


@pytest.mark.parametrize("scheme, light", [("dark", False), ("light", True)])
def test_page_follows_the_readers_colour_scheme(browser, page, scheme, light):
    browser.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
    browser.open(page)
    red = "parseInt(getComputedStyle(document.body).{}.slice(4))"
    paper, ink = (browser.evaluate(red.format(name)) for name in ("backgroundColor", "color"))
    assert (paper > ink) == light and abs(paper - ink) > 180
