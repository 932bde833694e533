import dataclasses
import itertools

import numpy as np
import pytest
import torch
from safetensors import SafetensorError

from convac import Architecture, ConvAC, Geometry
from convac.data.masking import hide
from convac.learning import training
from convac.learning.augmentation import Augmentation
from convac.learning.calibration import calibrate
from convac.learning.checkpoint import Checkpoint
from convac.learning.losses import HybridLoss
from convac.learning.recipe import Recipe
from convac.learning.training import train

X = np.array(list(itertools.product([0.0, 1.0], repeat=4)), dtype=np.float32)
Y = (X[:, 0] != X[:, 1]).astype(int)


def network(outputs=2):
    architecture = Architecture(Geometry.sequence(4), widths=8, outputs=outputs)
    return ConvAC(architecture, "one-hot", generator=torch.Generator().manual_seed(0))


def trained(seed=0, **options):
    model = network()
    history = train(model, X, Y, Recipe(40, 8, missing=0.5), seed=seed, **options)
    return model.weight.detach(), history


def test_the_seed_decides_the_model():
    assert torch.equal(trained()[0], trained()[0])
    assert not torch.equal(trained()[0], trained(seed=1)[0])


def test_steps_are_those_of_adam_with_weight_decay():
    model, reference = network(), network()
    train(model, X, Y, Recipe(5, 16, 0.05, eps=1e-3, schedule="constant", weight_decay=0.1))
    mean = square = 0
    for step in range(1, 6):
        loss = torch.nn.functional.cross_entropy(reference(X), torch.from_numpy(Y))
        (slope,) = torch.autograd.grad(loss, reference.weight)
        mean, square = 0.9 * mean + 0.1 * slope, 0.99 * square + 0.01 * slope**2
        move = mean / (1 - 0.9**step) / ((square / (1 - 0.99**step)).sqrt() + 1e-3)
        reference.weight.data -= 0.05 * (move + 0.1 * reference.weight.data)
    assert torch.allclose(model.weight, reference.weight, atol=1e-4)


def test_without_labels_the_weighted_distribution_is_learned():
    model, weights = network(outputs=1), np.where(X[:, 0] == 1, 3.0, 1.0)
    train(model, X, recipe=Recipe(200, 16, rate=0.1), sample_weight=weights)
    assert model(X).exp()[:, 0].tolist() == pytest.approx(weights / weights.sum(), abs=0.003)


def test_the_hybrid_loss():
    scores = torch.tensor([[0.2, 0.1]]).log()
    loss = HybridLoss(temperature=0.5, generative=2, log_prior=torch.tensor([0.5, 2]).log())
    expected = -np.log(0.02 / (0.02 + 0.02)) - 2 * np.log(0.1)
    assert float(loss(scores, torch.tensor([1]), torch.ones(1))) == pytest.approx(expected)


def test_early_stopping_keeps_the_best_model():
    model, losses, seen = network(), iter([3, 1, 2, 2, 0]), []

    def validate():
        seen.append(model.weight.clone())
        return next(losses), 0.5

    history = train(model, X, Y, Recipe(100, patience=2), validate=validate)
    assert history.step == [10, 20, 30, 40]
    assert torch.equal(model.weight, seen[1])


def test_a_time_budget_shortens_the_schedule(monkeypatch):
    monkeypatch.setattr(training.time, "monotonic", itertools.count().__next__)
    done = []
    train(network(), X, Y, Recipe(10**9, time_budget=20), before_step=done.append)
    monkeypatch.undo()
    assert len(done) <= 20
    assert done[-1] >= 0.9


def test_an_interrupted_run_resumes_to_the_same_model(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    path, steps = tmp_path / "run.checkpoint", []

    def interrupt(done):
        if done > 0.1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        trained(checkpoint=path, before_step=interrupt)
    with pytest.raises(ValueError, match="other data, settings or random_state"):
        trained(seed=1, checkpoint=path)
    weight, history = trained(checkpoint=path, before_step=steps.append)
    assert len(steps) == 35
    assert torch.equal(weight, trained()[0])
    assert history.loss == trained()[1].loss
    assert not list(tmp_path.iterdir())


def test_another_file_is_not_taken_for_a_checkpoint(tmp_path):
    (path := tmp_path / "notes.txt").write_text("keep me")
    with pytest.raises(ValueError, match="not a checkpoint"):
        trained(checkpoint=path)
    assert path.read_text() == "keep me"


@pytest.mark.parametrize("damage", ["start", "middle", "end", "cut short", "emptied"])
def test_a_damaged_checkpoint_is_not_resumed_from(tmp_path, damage):
    checkpoint = Checkpoint(tmp_path / "run.checkpoint", "a fit")
    checkpoint.save(tensors := {"0": torch.rand(5000)}, {"step": 3})
    torch.testing.assert_close(checkpoint.load(), (tensors, {"step": 3}))
    data = bytearray(checkpoint.path.read_bytes())
    if (at := {"start": 0, "middle": 8192, "end": len(data) - 4096}.get(damage)) is None:
        del data[9000 * (damage == "cut short") :]
    else:
        data[at : at + 4096] = bytes(4096)
    checkpoint.path.write_bytes(data)
    with pytest.warns(UserWarning, match="starts afresh"):
        weight, _ = trained(checkpoint=checkpoint.path)
    assert torch.equal(weight, trained()[0])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("error", [OSError, SafetensorError])
def test_a_fit_goes_on_with_no_room_for_a_checkpoint(tmp_path, monkeypatch, error):
    def no_room(*_):
        raise error("No space left on device")

    monkeypatch.setattr(training, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr("convac.learning.checkpoint.save_file", no_room)
    with pytest.warns(UserWarning, match="No space left"):
        weight, _ = trained(checkpoint=tmp_path / "run.checkpoint")
    assert torch.equal(weight, trained()[0])
    assert not list(tmp_path.iterdir())


def test_divergence_is_an_error():
    model = ConvAC(Architecture(Geometry.sequence(4), outputs=2), generator=torch.Generator())
    with pytest.raises(ValueError, match="diverged"):
        train(model, X, Y, Recipe(20, rate=1e30))


@pytest.mark.parametrize(
    "change", [{"steps": 0}, {"batch_size": 10**9}, {"rate": -1}, {"missing": 1}, {"schedule": "x"}]
)
def test_bad_settings_are_named(change):
    with pytest.raises(ValueError, match=next(iter(change))):
        dataclasses.replace(Recipe(), **change)


def test_hiding_takes_whole_pixels_at_each_samples_rate():
    images = np.random.default_rng(0).random((3, 50, 50, 3), np.float32)
    hidden = hide(images, np.array([0, 0.25, 0.9]), np.random.default_rng(0))
    gaps = np.isnan(hidden)
    assert gaps.mean((1, 2, 3)) == pytest.approx([0, 0.25, 0.9], abs=0.03)
    assert (gaps.all(3) == gaps.any(3)).all()
    assert (hidden == images)[~gaps].all()


def test_shifts_move_whole_pixels_and_leave_gaps():
    images = np.zeros((200, 5, 7, 2), np.float32)
    images[:, 2, 1] = 1, 2
    moved = Augmentation(0, 0, shift=1, flip=True)(images, np.random.default_rng(0))
    places = np.argwhere((moved == (1, 2)).all(3))
    assert len(places) == 200
    assert {tuple(place) for place in places[:, 1:]} == {
        *itertools.product((1, 2, 3), (0, 1, 2, 4, 5, 6))
    }
    assert set(np.isnan(moved[..., 0]).sum((1, 2))) == {0, 5, 7, 11}


def test_large_shares_are_hidden_more_often_if_most_is_to_be_missing():
    change = Augmentation(0.99, 0, mostly_missing=True)
    shares = np.isnan(change(np.ones((400, 900), np.float32), np.random.default_rng(0))).mean(1)
    assert shares.mean() == pytest.approx(2 / 3, abs=0.04)


def test_occluded_images_lose_one_rectangle():
    images, random = np.ones((40, 12, 10, 3), np.float32), np.random.default_rng(0)
    gaps = np.isnan(Augmentation(0.99, 0, occluded=0.25)(images, random)).all(3)
    boxes = gaps.any(2)[:, :, None] & gaps.any(1)[:, None]
    assert gaps[:10].any((1, 2)).all() and np.array_equal(gaps[:10], boxes[:10])
    assert (gaps[10:] != boxes[10:]).any((1, 2)).mean() > 0.8
    assert not np.isnan(Augmentation(0, 0, occluded=0.25)(images, random)).any()


def test_calibration_recovers_the_true_sharpness():
    rng = np.random.default_rng(0)
    scores, log_seen = 20 * rng.normal(size=(20_000, 3)), np.log(rng.uniform(0.05, 1, 20_000))
    log_prior = np.log([0.7, 0.2, 0.1])
    logits = scores * np.exp(-3 - 0.5 * log_seen)[:, None] + log_prior
    labels = (logits + rng.gumbel(size=scores.shape)).argmax(1)
    found = calibrate(scores[:, None], log_seen, log_prior, labels, np.ones(20_000))
    assert found.coefficients[0] == pytest.approx([-3, -0.5], abs=0.06)
    beside_noise = np.stack([rng.normal(size=scores.shape), scores], 1)
    noise, own = calibrate(beside_noise, log_seen, log_prior, labels, np.ones(20_000)).coefficients
    assert own == pytest.approx([-3, -0.5], abs=0.06)
    assert np.exp(noise[0]) < 0.1
