"""Take the screenshots of `convac explore`: `python -m docs.images.explore`. It needs Chromium."""

import io
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits, load_wine
from sklearn.model_selection import train_test_split

import convac
from tests.browsing import chromium, exploring, settle, stroke

WIDTH = 1280
MEASUREMENTS = ["alcohol", "malic_acid", "ash", "flavanoids", "color_intensity", "hue", "proline"]


def design(page):
    page.locator(".python").evaluate("panel => panel.hidden = true")  # only its edge would show
    page.get_by_role("button", name="clear").click()
    page.get_by_label("Brush").fill("4")
    stroke(page, (16, 16), [(3, 8), (3, 4), (7, 2), (11, 4), (11, 9)])


def images(page):
    page.get_by_role("button", name="Image 2", exact=True).click()
    stroke(page, (8, 8), [(4, 1), (4, 6), (5, 6), (5, 1), (6, 2), (6, 5)])


def table(page):
    for name in "flavanoids", "color_intensity", "proline":
        page.get_by_role("button", name=f"Blank {name}").click()
    page.get_by_label("ash", exact=True).fill("23.6")
    page.get_by_role("heading", name="Data").click()


def files(folder, name, X, y):
    """Fit both kinds of model, and return the arguments that show them on held-out samples."""
    X, held_out, y, labels = train_test_split(X, y, random_state=0)
    classifier, density = folder / f"{name}.safetensors", folder / "density.safetensors"
    convac.save(convac.ConvACClassifier(random_state=0).fit(X, y), classifier)
    convac.save(convac.ConvACDensity(random_state=0).fit(X), density)
    if isinstance(X, np.ndarray):
        np.savez(data := folder / f"{name}.npz", images=held_out, labels=labels)
    else:
        held_out.assign(labels=labels).to_csv(data := folder / f"{name}.csv", index=False)
    return classifier, data, "--target", "labels", "--density", density


def shoot(browser, act, last, *arguments):
    """Save the page, after some actions, down to the end of the `last` element."""
    with exploring(*arguments) as address:
        page = browser.new_page(viewport={"width": WIDTH, "height": 1000})
        page.goto(address)
        settle(page)
        act(page)
        settle(page)
        box = page.locator(last).bounding_box()
        clip = {"x": 0, "y": 0, "width": WIDTH, "height": box["y"] + box["height"] + 14}
        picture = Image.open(io.BytesIO(page.screenshot(clip=clip))).convert("RGB")
    small = picture.quantize(256, dither=Image.Dither.NONE)
    small.save(Path(__file__).with_name(f"explore-{act.__name__}.png"), optimize=True)


def main():
    digits, wine = load_digits(), load_wine(as_frame=True)
    cultivars = "cultivar " + (wine.target + 1).astype(str)
    with chromium() as browser, tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shoot(browser, design, ".side > :first-child")
        shoot(browser, images, ".browser", *files(folder, "digits", digits.images, digits.target))
        shoot(browser, table, ".beside", *files(folder, "wine", wine.data[MEASUREMENTS], cultivars))


if __name__ == "__main__":
    main()
