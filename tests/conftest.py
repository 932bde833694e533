"""Settings for all tests."""

import os

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers already fill the cores
    os.environ.setdefault("OMP_NUM_THREADS", "1")

import torch  # noqa: E402 (it reads that variable)

if not torch.cuda.is_available():  # Triton reads this when it is first imported
    os.environ.setdefault("TRITON_INTERPRET", "1")


@pytest.fixture(autouse=True)
def _seeded_torch():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def of_pictures():
    """A density and a classifier of `tests.pictures.patterned`, with their shallow members."""
    import convac
    from tests.pictures import QUICK, patterned

    classifier = convac.ConvACClassifier("square", shallow_members=True, shift=1, **QUICK)
    fitted = {
        "density": convac.ConvACDensity(**QUICK).fit(patterned()[0]),
        "classifier": classifier.fit(*patterned()),
    }
    assert fitted["density"].joint_.shallow.pictures and fitted["classifier"].joint_.shallow.forests
    return fitted


@pytest.fixture(scope="session")
def browser():
    from tests.browsing import chromium

    with chromium() as launched:
        yield launched
