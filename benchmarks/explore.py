"""How soon `convac explore` answers a stroke: `python -m benchmarks.explore [MODEL DATA]`.

Each time runs, inside Chromium, from the pointer's event to the frame after the last network's
answer is on the page. Given an image classifier and its data, it times rubbing out pixels too.
"""

import sys

import numpy as np

from convac import partition
from tests.browsing import centres, chromium, exploring, settle

SIDE, STROKES = 32, 20
CASES = {
    "Square and mirror": [{}, {}],
    "Four geometries": [{}, {}, {}, {}],
    "Square and mirror with growth 1: first bounds": [{"Growth": "1"}, {"Growth": "1"}],
    "Kernel 3 and ReLU-max: first bounds": [{"Kernel": "3"}, {"Pooling": "max"}],
}
PAUSE_MS = 600
"""Between strokes: long enough for any refining of the last one to have begun."""
WATCH = """selector => { window.answered = new Promise(resolve => {
    const pending = new Set(document.querySelectorAll(selector));
    let start;
    addEventListener("pointerdown", event => { start = event.timeStamp }, { once: true });
    for (const element of pending) {
        const observer = new MutationObserver(() => {
            if (!start) return;
            observer.disconnect();
            pending.delete(element);
            // A timer that is set in a frame's callback fires once that frame has been drawn.
            const finish = () => setTimeout(() => resolve(performance.now() - start));
            if (!pending.size) requestAnimationFrame(finish);
        });
        observer.observe(element, { childList: true });
    }
}) }"""


def milliseconds(page, painted, selector):
    """Paint one cell after another that is not yet `painted`, and time each answer."""
    page.get_by_label("Brush").fill("1")
    cells, times = np.random.default_rng(0).permutation(np.argwhere(~painted))[:STROKES], []
    for place in centres(page, painted.shape, cells):
        page.mouse.move(*place)
        page.wait_for_timeout(PAUSE_MS)
        page.evaluate(WATCH, selector)
        page.mouse.click(*place)
        times.append(page.evaluate("window.answered"))
    return times


def design(page, networks):
    for label in "Rows", "Columns":
        page.get_by_label(label, exact=True).fill(str(SIDE))
    settle(page)
    page.get_by_role("button", name="random").click()  # the most work: no two subtrees are alike
    for _ in networks[2:]:
        page.get_by_role("button", name="Add a network").click()
    for card, settings in zip(page.locator(".network").all(), networks, strict=True):
        for label, value in settings.items():
            field = card.get_by_label(label)
            (field.select_option if label == "Pooling" else field.fill)(value)
    settle(page)
    return milliseconds(page, partition((SIDE, SIDE), "random"), ".network .summary")


def main():
    def opened(address):
        page = browser.new_page(viewport={"width": 1400, "height": 1000})
        page.goto(address)
        settle(page)
        return page

    def report(name, times):
        print(f"| {name} | {np.median(times):.0f} | {max(times):.0f} |", flush=True)

    print("| On screen | Median, ms | Slowest, ms |\n| --- | --- | --- |")
    with chromium() as browser:
        with exploring() as address:
            for name, networks in CASES.items():
                with opened(address) as page:
                    report(name, design(page, networks))
        if sys.argv[1:]:
            with exploring(*sys.argv[1:]) as address, opened(address) as page:
                shape = page.request.get(f"{address}views").json()["images"]["shape"]
                report("Rubbing out pixels", milliseconds(page, np.zeros(shape, bool), ".classes"))


if __name__ == "__main__":
    main()
