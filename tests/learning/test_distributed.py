"""Two processes on loopback against one."""

import os
import socket
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch

import convac
from convac.learning.em import train_em
from convac.learning.training import train
from tests.learning import distributed_worker as worker

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def run_pair(job, folder):
    """Return each process's exit code and messages. No launcher stands by to stop a survivor."""
    env = os.environ | LOOPBACK | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    processes = [
        subprocess.Popen(
            [sys.executable, worker.__file__, job, folder],
            env=env | {"WORLD_SIZE": "2", "RANK": str(rank), "OMP_NUM_THREADS": "1"},
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in range(2)
    ]
    try:
        messages = [process.communicate(timeout=300)[1] for process in processes]
    finally:
        for process in processes:
            process.kill()
    return [process.returncode for process in processes], messages


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("pair")


@pytest.fixture(scope="module")
def death(folder):
    return run_pair("dying", folder)


@pytest.fixture(scope="module")
def pair(folder, death):
    """Each process's results, in a run that finds the checkpoint of the one that died."""
    codes, messages = run_pair("together", folder)
    assert codes == [0, 0], messages
    return [torch.load(folder / f"result{rank}") for rank in range(2)]


@pytest.mark.parametrize(("name", "trainer"), [("adam", train), ("em", train_em)])
def test_two_half_batches_give_the_model_of_the_whole_batch(pair, name, trainer):
    first, second = (each[name] for each in pair)
    alone = worker.fitted(trainer)
    torch.testing.assert_close(first[:2], second[:2], rtol=0, atol=0)
    torch.testing.assert_close(first[:2], alone[:2], rtol=0, atol=1e-5)
    assert (first[2], second[2], alone[2]) == (12 * 16, 12 * 17, 12 * 33)


def test_a_time_budget_stops_both_at_one_step(pair):
    assert pair[0]["timed"] == pair[1]["timed"]


def test_both_raise_a_mistake(pair):
    for each in pair:
        assert "process 1 has other data" in each["other data"]
        assert "broken0' is not a checkpoint" in each["broken"]


def test_a_dead_worker_fails_the_run_which_then_resumes(folder, death, pair):
    codes, messages = death
    assert codes == [1, 9]
    assert "process 0 lost contact with another" in messages[0]
    resumed = pair[0]["resumed"]
    torch.testing.assert_close(resumed[:2], worker.fitted(train)[:2], rtol=0, atol=1e-5)
    assert resumed[2] == (12 - 5) * 16
    assert not (folder / "checkpoint").exists()


def test_fit_under_torchrun(tmp_path):
    table = pd.DataFrame(worker.X.round(2), columns=list("abcdef")).assign(kind=worker.Y)
    table.to_csv(tmp_path / "table.csv", index=False)
    launcher = f"torch.distributed.run --nproc-per-node 2 --master-port {free_port()}"
    command = "convac fit table.csv --target kind --steps 10 -o model.safetensors"
    done = subprocess.run(
        [sys.executable, "-m", *launcher.split(), "-m", *command.split()],
        cwd=tmp_path,
        env=os.environ | LOOPBACK,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("Training in 2 processes") == done.stderr.count("Saved") == 1
    X = convac.read_table(tmp_path / "table.csv").drop(columns="kind")
    alone = convac.ConvACClassifier(steps=10, random_state=0).fit(X, worker.Y)
    together = convac.load(tmp_path / "model.safetensors")
    np.testing.assert_allclose(together.predict_proba(X), alone.predict_proba(X), atol=1e-4)
