"""The page of `convac explore` in a real browser: `make test-browser`."""

import contextlib
import io
import re
import threading

import numpy as np
import pytest
from playwright.sync_api import expect

import convac
from convac.explore.design import Design
from convac.explore.images import Images
from convac.explore.server import Server
from convac.explore.subject import Subject
from convac.explore.tables import Tables
from tests.browsing import centres, settle, stroke
from tests.explore.test_views import pixels
from tests.report.conftest import CLASSES, COLUMNS, digits, table  # noqa: F401

pytestmark = [pytest.mark.browser, pytest.mark.filterwarnings("ignore::UserWarning")]
NARROW = {"viewport": {"width": 320, "height": 700}, "has_touch": True}


@pytest.fixture
def visit(browser, serve):
    """Opens a view. Afterwards, the page must have been quiet, and kept to its own address."""
    contexts, complaints = [], []

    def opened(view, **options):
        address = view if isinstance(view, str) else serve(view).address
        contexts.append(context := browser.new_context(**options))
        page = context.new_page()
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
        own = (address, "data:")
        page.on("request", lambda sent: sent.url.startswith(own) or complaints.append(sent.url))
        page.goto(address)
        settle(page)
        return page

    yield opened
    for context in contexts:
        context.close()
    assert [each for each in complaints if "ERR_CONNECTION_REFUSED" not in each] == []


def ranks(page):
    settle(page)
    texts = page.locator(".network dd .bounds").all_text_contents()
    return [text.replace("\u00d710^", "e") for text in texts]


def true_ranks(mask):
    geometries = convac.Geometry.square(mask.shape), convac.Geometry.mirror(mask.shape)
    networks = [convac.Architecture(each, widths=8) for each in geometries]
    return [convac.separation_rank(each, mask).bounds for each in networks]


def probabilities(page):
    settle(page)
    return [
        float(text.strip("<>%"))
        for text in page.locator(".bars").first.locator(".value").all_inner_texts()
    ]


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_painted_partition_gets_its_rank_and_survives_a_reload(visit):
    page, mask = visit(Design()), convac.partition((16, 16), "left-right")
    assert ranks(page) == true_ranks(mask) == ["8", "3.40e38"]
    page.get_by_label("Brush").fill("1")
    stroke(page, (16, 16), [(3, 8), (3, 14), (9, 14)])
    mask[3, 8:15] = mask[3:10, 14] = True
    assert ranks(page) == true_ranks(mask)
    before = ranks(page)

    page.get_by_role("application").focus()  # at (8, 8)
    for key in "ArrowLeft", "x", "Space", "Shift+ArrowDown":
        page.keyboard.press(key)
    edited = mask.copy()
    edited[8:10, 7] = False
    assert ranks(page) == true_ranks(edited) != before
    page.keyboard.press("z")
    page.get_by_role("button", name="Undo").click()
    assert ranks(page) == before

    page.reload()
    assert ranks(page) == before
    page.get_by_role("button", name="checkerboard").click()
    assert ranks(page) == true_ranks(convac.partition((16, 16), "checkerboard"))


def test_the_cut_is_listed_and_a_region_can_be_picked_out(visit):
    page = visit(Design())
    page.get_by_role("button", name="centre").click()
    settle(page)
    card = page.locator(".network").first
    assert card.locator(".legend").inner_text() == "4 regions of level 3: 8 channels each"
    card.get_by_role("img", name="on the grid").hover()
    expect(card.locator(".cut > .note")).to_have_text(re.compile("level 3 sums up 64 patches"))


def test_the_copied_python_prints_what_is_on_screen(visit):
    page = visit(Design(), permissions=["clipboard-read", "clipboard-write"])
    page.get_by_label("Rows", exact=True).fill("4")
    settle(page)
    stroke(page, (4, 16), [(0, 9), (2, 13)])
    for _ in range(2):
        page.get_by_role("button", name="Add a network").click()
    a, b, c, d = page.locator(".network").all()
    a.get_by_label("Widths").fill("2, 3, 4, 5")
    a.get_by_label("Skips").fill("-1,1 0,2")
    b.get_by_label("Sharing").select_option("full")
    c.get_by_label("Geometry").select_option("square+mirror")
    d.get_by_label("Pooling").select_option("max")
    shown = ranks(page)
    page.get_by_role("button", name="Copy").click()
    expect(page.get_by_text("Copied")).to_be_visible()
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(page.evaluate("navigator.clipboard.readText()"), names := {})
    found = re.findall(r": ([\d,.e]+(?: to [\d,.e]+)?).*; ([\d,]+) parameters", printed.getvalue())
    counts = page.locator(".network dl > :last-child dd").all_inner_texts()
    assert found == list(zip(shown, counts, strict=True))
    assert (names["a"].skips, names["d"].pool, len(found)) == (((-1, 1), (0, 2)), "max", 4)


def test_an_error_shows_where_it_arose_and_then_goes(visit):
    page = visit(Design())
    card = page.locator(".network").first
    card.get_by_label("Widths").fill("5000")
    expect(card.get_by_role("alert")).to_have_text("Widths is 5,000, past the limit of 1,024.")
    expect(card.locator(".bounds")).to_be_hidden()
    page.reload()
    expect(card.get_by_role("alert")).to_be_visible()
    card.get_by_label("Widths").fill("5")
    assert ranks(page) == ["5", "3.40e38"]
    page.get_by_label("Rows", exact=True).fill("100")
    expect(page.get_by_role("alert")).to_have_text(re.compile("100, past the limit of 64"))


def test_a_finger_paints_in_a_narrow_window_until_the_server_stops(visit):
    server = Server([Design()])
    (thread := threading.Thread(target=server.run, daemon=True)).start()
    page, mask = visit(server.address, **NARROW), convac.partition((16, 16), "left-right")
    page.get_by_label("Brush").fill("1")
    fingers = page.context.new_cdp_session(page)
    start, end = ({"x": x, "y": y} for x, y in centres(page, (16, 16), [(12, 11), (2, 11)]))
    for kind, points in ("touchStart", [start]), ("touchMove", [end]), ("touchEnd", []):
        fingers.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    mask[2:13, 11] = True
    assert ranks(page) == true_ranks(mask)
    expect(page.locator(".glance .bounds").first).to_be_in_viewport()
    assert fits(page)
    server.stop()
    thread.join()
    page.get_by_role("button", name="stripes").tap()
    expect(page.get_by_role("alert")).to_have_text(re.compile("The server does not answer"))


def test_rubbing_out_pixels_moves_the_classes_and_the_completion(visit, digits):  # noqa: F811
    page = visit(Images(Subject("digits", digits.classifier, digits.X, digits.y, digits.density)))
    page.get_by_role("button", name="Image 3", exact=True).click()
    x, whole = digits.X[2:3].copy(), probabilities(page)
    assert whole == pytest.approx(100 * digits.classifier.predict_proba(x)[0], abs=0.11)
    stroke(page, (8, 8), [(2, 0), (2, 7), (3, 7), (3, 0), (4, 0), (4, 7)])
    x[:, 2:5] = np.nan
    expected = 100 * digits.classifier.predict_proba(x)[0]
    assert whole != pytest.approx(expected, abs=0.5)
    for _ in range(2):
        assert probabilities(page) == pytest.approx(expected, abs=0.11)
        completion = pixels(page.get_by_alt_text("The completion").get_attribute("src"))
        assert completion[..., 0] == pytest.approx(digits.density.impute(x)[0] * 255 / 16, abs=1)
        page.reload()
    page.set_viewport_size(NARROW["viewport"])
    page.get_by_role("button", name="restore all").click()
    assert (probabilities(page), fits(page)) == (whole, True)


def test_blanking_a_cell_moves_the_prediction_and_text_stays_text(visit, table):  # noqa: F811
    X, model = table.X, table.classifier
    page = visit(Tables(Subject("<u>file</u>", model, X, table.y, table.density)))
    assert page.locator(".line label").all_inner_texts() == COLUMNS
    assert page.locator(".samples th + td").all_inner_texts() == table.y[:6].tolist()
    assert all(name in page.inner_text(".prediction") for name in CLASSES)
    page.get_by_role("button", name="Next row").click()
    whole = probabilities(page)
    for name in COLUMNS[0], "plain":
        page.get_by_role("button", name=f"Blank {name}").click()
    row = X[1:2].assign(**{COLUMNS[0]: np.nan, "plain": None})
    expected, gains = 100 * model.predict_proba(row)[0], model.next_measurement(row).iloc[0]
    assert whole != pytest.approx(expected, abs=0.5)
    for _ in range(2):
        assert probabilities(page) == pytest.approx(expected, abs=0.11)
        assert page.locator(".information .link").first.inner_text() == gains.idxmax()
        share = page.locator(".line").nth(1).locator(".value").inner_text().replace("\u2212", "-")
        assert float(share) == pytest.approx(model.explain(row).iloc[0, 1], abs=0.006)
        page.reload()

    cell = page.get_by_label("_hidden", exact=True)
    cell.fill("<img src=x>")
    expect(page.get_by_role("alert")).to_have_text(re.compile("now holds '<img src=x>'"))
    cell.fill("500")
    expect(page.locator(".surprise li").first).to_have_text(re.compile("_hidden is 500, against"))
    expect(page.get_by_role("alert")).to_have_count(0)
    assert page.locator("main :is(script, img, svg, b, u)").count() == 0
    page.set_viewport_size(NARROW["viewport"])
    assert fits(page)
