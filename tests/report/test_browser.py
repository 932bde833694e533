"""The report in a real browser: `make test-browser`."""

from types import SimpleNamespace

import pytest

import convac

pytestmark = pytest.mark.browser

CLIPPED = """[...document.querySelectorAll("svg text")].filter(text => {
    const inner = text.getBoundingClientRect(), outer = text.closest("svg").getBoundingClientRect();
    return inner.left < outer.left - 2 || inner.right > outer.right + 2
        || inner.top < outer.top - 2 || inner.bottom > outer.bottom + 2;
}).map(text => text.textContent)"""
LIGHTNESS = """([selector, property]) => [...document.querySelectorAll(selector)].map(
    element => Number(getComputedStyle(element)[property].match(/\\d+/)[0]))"""


@pytest.fixture(scope="module")
def pages(table, digits, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    network = convac.Architecture(convac.Geometry.mirror((32, 32)), sharing="full", growth=1)
    subjects = {
        "table": (table.classifier, table.X, table.y),
        "digits": (digits.classifier, digits.X, digits.y),
        "density": (digits.density, digits.X),
        "architecture": (network,),
    }
    return {
        name: convac.write_report(subject, folder / f"{name}.html", *data, title="<u>Title</u>")
        for name, (subject, *data) in subjects.items()
    }


def visit(browser, path, **options):
    """Open a file while offline, and record its messages, dialogs and requests."""
    page = browser.new_page(offline=True, **options)
    seen = SimpleNamespace(page=page, complaints=[], requests=[])
    for event in ("console", "pageerror"):
        page.on(event, lambda what: seen.complaints.append(str(what)))
    page.on("dialog", lambda dialog: (seen.complaints.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: seen.requests.append(request.url))
    page.goto(path.as_uri())
    return seen


def test_the_watch_notices_errors_and_requests(browser, tmp_path):
    path = tmp_path / "faulty.html"
    path.write_text("<img src='absent.png'><script>throw Error('fault')</script>")
    seen = visit(browser, path)
    assert any("fault" in complaint for complaint in seen.complaints)
    assert (tmp_path / "absent.png").as_uri() in seen.requests


@pytest.mark.parametrize("name", ["table", "digits", "density", "architecture"])
@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (320, "dark")])
def test_a_page_is_quiet_self_contained_and_legible(name, width, scheme, browser, pages):
    seen = visit(
        browser, pages[name], viewport={"width": width, "height": 800}, color_scheme=scheme
    )
    page = seen.page
    assert page.locator("figure svg").count() >= 4
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate(CLIPPED) == []
    (paper,) = page.evaluate(LIGHTNESS, ["body", "backgroundColor"])
    assert (paper < 128) == (scheme == "dark")
    inks = page.evaluate(LIGHTNESS, ["p, td", "color"])
    inks += page.evaluate(LIGHTNESS, ["svg text[style*='fill']", "fill"])
    assert min(abs(ink - paper) for ink in inks) > 150
    assert seen.complaints == []
    assert [url for url in seen.requests if not url.startswith("data:")] == [pages[name].as_uri()]
    page.close()


def test_markup_in_names_shows_as_text(browser, pages, table):
    page = visit(browser, pages["table"]).page
    assert page.title() == page.inner_text("h1") == "<u>Title</u>"
    assert set(table.classifier.classes_) <= set(page.locator("td").all_inner_texts())
    assert set(table.X.columns) <= set(page.locator("svg text").all_text_contents())
    assert page.locator("script, img, b, u").count() == 0
