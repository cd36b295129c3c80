import json
import math
import threading
from dataclasses import replace
from pathlib import Path

import jax
import pytest

from lab import files
from lab.data.batches import validation_batches
from lab.errors import InputError, StoppedError
from lab.infer import load_model
from lab.model.config import ModelConfig
from lab.model.transformer import Transformer
from lab.train import logs, scheduler
from lab.train.machine import detect
from lab.train.mesh import Layout
from lab.train.placement import Placement
from lab.train.recipe import Recipe
from lab.train.trunk import Observer, Run
from lab.train.unit import Unit
from tests.support import corpus_of, prose, write_records


def make_unit(corpus, root, budgets, layout=None):
    config = ModelConfig(corpus.tokenizer.vocab_size, context=16, width=16, depth=1, heads=2)
    recipe = Recipe(8, learning_rate=0.03, weight_decay=0, warmup_steps=5, cooldown=0.2)
    placement = Placement(layout or Layout(), micro_batch=1, dispatch_steps=4)
    return Unit(config, recipe, 0, "float32", corpus, budgets, detect(), placement, root)


class Counter(Observer):
    def __init__(self, stop_after=math.inf):
        self.steps, self.stop_after, self.stop = 0, stop_after, threading.Event()

    def advanced(self, unit, steps):
        self.steps += steps
        if self.steps >= self.stop_after:
            self.stop.set()


def train(unit):
    """Returns the steps that it took."""
    scheduler.train([unit], counter := Counter())
    return counter.steps


def stop(unit, after):
    counter, devices = Counter(after), jax.devices()[: unit.placement.layout.size]
    with pytest.raises(StoppedError):
        Run(unit, devices, counter, counter.stop, save_every=0).train()


@pytest.fixture(scope="module")
def forked(corpus, tmp_path_factory):
    unit = make_unit(corpus, tmp_path_factory.mktemp("forked"), (25, 50))
    assert unit.steps_left() == train(unit) == 40 + 5 + 10
    return unit


def test_a_cooldown_fork_equals_the_run_trained_alone(corpus, forked, tmp_path):
    unit = make_unit(corpus, tmp_path, (50,))
    train(unit)
    assert unit.result(50).loss == forked.result(50).loss

    # A shorter budget replays the trunk, and leaves the finished point alone.
    assert train(replace(unit, budgets=(25, 50))) == 25
    assert unit.result(25).loss == forked.result(25).loss
    assert [r["step"] for r in logs.read(unit.log_folder("trunk"))] == list(range(4, 41, 4))


def test_a_longer_budget_goes_on_from_the_last_fork(corpus, forked, tmp_path):
    unit = make_unit(corpus, tmp_path, (25,))
    train(unit)
    assert train(replace(unit, budgets=(25, 50))) == 30
    assert unit.result(50).loss == forked.result(50).loss


def test_a_run_saved_on_8_devices_goes_on_with_2_and_loads_on_1(corpus, forked, tmp_path):
    stop(make_unit(corpus, tmp_path, (25,), Layout(data=2, fsdp=4)), after=12)
    unit = make_unit(corpus, tmp_path, (25,), Layout(fsdp=2))
    assert train(unit) == 13
    assert unit.result(25).loss == pytest.approx(forked.result(25).loss, abs=1e-4)

    model = load_model(unit.checkpoint(25))
    assert {len(array.devices()) for array in jax.tree.leaves(model.params)} == {1}
    assert model.tokenizer.content == corpus.tokenizer.content
    [batch] = validation_batches(corpus.validation[0].tokens, 16, 1000)
    total = jax.jit(Transformer(model.config).loss)(model.params, *batch)
    assert total / batch.weights.sum() == pytest.approx(unit.result(25).loss, 1e-5)


def flip(data):
    return data[:99] + bytes([data[99] ^ 1]) + data[100:]


def damage(folder, change):
    largest = max(
        (p for p in Path(folder).rglob("*") if p.is_file()), key=lambda p: p.stat().st_size
    )
    largest.write_bytes(change(largest.read_bytes()))


@pytest.mark.parametrize("change", [flip, lambda data: data[:-1]], ids=["flipped", "cut"])
def test_a_damaged_save_gives_way_to_the_one_before(corpus, forked, tmp_path, caplog, change):
    unit = make_unit(corpus, tmp_path, (25,))
    stop(unit, after=12)
    damage(unit.trunk.folder / "12", change)
    assert train(unit) == 25 - 8
    assert "is damaged" in caplog.text
    assert unit.result(25).loss == forked.result(25).loss

    damage(unit.checkpoint(25), change)
    with pytest.raises(InputError, match="damaged"):
        load_model(unit.checkpoint(25))


@pytest.mark.parametrize("shape", ["one of 5 MB", "50,000 lines"])
def test_one_huge_document_and_many_tiny_ones_both_train(tmp_path, shape):
    text = prose(5_000_000)
    texts = [text] if shape == "one of 5 MB" else text.splitlines()[:50_000]
    corpus = corpus_of(write_records(tmp_path / "text.jsonl", texts))
    assert corpus.validation[0].chars == pytest.approx(0.05 * sum(map(len, texts)), rel=0.02)
    train(unit := make_unit(corpus, tmp_path, (25,)))
    assert unit.result(25).loss < 0.8 * math.log(corpus.tokenizer.vocab_size)


def test_a_line_that_a_kill_cut_short_is_mended(forked, tmp_path):
    first, second, *_ = logs.read(forked.log_folder("trunk"))
    (tmp_path / "log.jsonl").write_text(json.dumps(first) + "\n" + json.dumps(second)[:30])
    log = logs.Log(tmp_path)
    assert [log.write(first), log.write(second)] == [False, True]
    assert logs.read(tmp_path) == [first, second]


def test_a_cosine_schedule_trains_each_point_afresh(corpus, tmp_path):
    unit = make_unit(corpus, tmp_path, (20, 30))
    unit = replace(unit, recipe=replace(unit.recipe, schedule="cosine"))
    assert unit.steps_left() == train(unit) == 20 + 30
    assert unit.result(30).loss < unit.result(20).loss


def test_training_goes_on_while_a_save_is_written(corpus, forked, tmp_path, monkeypatch):
    unit, counter, seal = make_unit(corpus, tmp_path, (25,)), Counter(stop_after=25), files.seal

    def seal_once_the_cooldown_is_over(folder):
        assert counter.stop.wait(60)
        seal(folder)

    monkeypatch.setattr(files, "seal", seal_once_the_cooldown_is_over)
    Run(unit, jax.devices()[:1], counter, threading.Event(), save_every=60).train()
    assert unit.result(25).loss == forked.result(25).loss
