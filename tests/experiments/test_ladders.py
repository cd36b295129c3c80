"""Ladders given by size, by tokens per parameter and by IsoFLOP budget."""

import re
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from experiments import isoflop, rules
from experiments.ladders import refuse_few_steps, resolve
from experiments.plan import make_plan
from experiments.schema import BUILT_IN_SPECS
from experiments.spec import load_spec, to_toml
from lab.model.config import ModelConfig, default_heads
from lab.train import machine
from lab.train.placement import place
from lab.train.unit import Result


@given(st.floats(4.5, 11.3), st.sampled_from([300, 1024, 32_768]))
def test_a_shape_is_close_to_its_target_size(power, vocab_size):
    target = max(10**power, 20 * vocab_size)
    width, depth = rules.shape_for(target, vocab_size)
    config = ModelConfig(vocab_size, 128, width, depth, default_heads(width))
    assert config.params == pytest.approx(target, rel=0.13)
    assert width < 64 or config.head_dim % 8 == 0


def test_the_rules_meet_known_shapes():
    assert rules.shape_for(124e6, 50_304) == (768, 12)
    assert rules.shape_for(6.65e9, 50_304) == (4096, 32)
    assert [rules.batch_size_for(*x) for x in [(500_000, 128), (124e6, 1024), (175e9, 2048)]] == [
        16,
        128,
        2048,
    ]


def test_tokens_per_param_and_a_rung_s_own_settings():
    own = 'ladder.held_out=[{params="1M", depth=3, batch_size=4, learning_rate=0.01, tokens="1M"}]'
    spec = load_spec(
        settings=['ladder.params=["50k", "200k"]', "ladder.tokens_per_param=[10, 20]", own]
    )
    ladder, [held_out] = resolve(spec, 1024)
    assert [draft.config.params for draft in ladder] == pytest.approx([50e3, 200e3], rel=0.1)
    assert all(d.tokens == (10 * d.config.params, 20 * d.config.params) for d in ladder)
    assert (held_out.config.depth, held_out.recipe.learning_rate) == (3, 0.01)
    assert held_out.budgets == (1_000_000 // (4 * 128),)


def test_each_isoflop_budget_gets_five_sizes_around_its_optimum():
    ladder, _ = resolve(load_spec(settings=["ladder={flops=[1e12, 3e12]}"]), 1024)
    points = [(d.config.params, tokens) for d in ladder for tokens in d.tokens]
    assert Counter(round(6 * n * d, -9) for n, d in points) == {1e12: 5, 3e12: 5}
    assert len(ladder) < 10  # Budgets share trunks.
    ratios = sorted(d / n for n, d in points if 6 * n * d <= 1e12)
    assert ratios[1] < 20 < ratios[3]


def test_a_minimum_at_an_edge_names_a_rung_that_can_be_added(spec, tmp_path):
    def advice(best, *settings):
        plan = make_plan(
            load_spec(spec, None, ["ladder={flops=1e11}", *settings]), tmp_path / str(best)
        )
        for point in plan.points:
            result = Result("ok", [], 3 + abs(point.params - best) / 1e6, None, 1, 1, 1, {}, {})
            point.unit.finish(point.steps, result)
        return list(isoflop.advice(plan)), [unit.config.params for unit in plan.ladder]

    [note], sizes = advice(10**6)
    assert "the largest size" in note
    _, more = advice(10**6, f"ladder.rungs=[{re.search('{.*}', note)[0]}]")
    assert more == [*sizes, pytest.approx(2 * sizes[-1], rel=0.1)]
    assert "the smallest size" in advice(0)[0][0]
    assert advice(sizes[2])[0] == []


TOKENS = {"books": 40e6}  # Of the 100 MB that it asks for.
MACHINES = {"gpu": "h100", "node": "8xh100", "tpu": "32xv5e", "gpt3": "1024xv5p"}


@pytest.mark.parametrize("name", sorted(path.stem for path in BUILT_IN_SPECS.glob("*.toml")))
def test_each_built_in_spec_fits_its_machine_and_its_text(name, tmp_path):
    spec = load_spec(name)
    small = replace(machine.detect(), devices=2, memory=1e9)
    there = machine.named(MACHINES[name]) if name in MACHINES else small
    ladder, held_out = resolve(spec, spec.data.vocab_size)
    for draft in ladder + held_out:
        refuse_few_steps(draft)
        assert place(draft.config, draft.recipe.batch_size, "bfloat16", there).memory < there.memory
        assert max(draft.tokens) <= (spec.data.max_tokens or TOKENS.get(name, 16e6))
    (tmp_path / "spec.toml").write_text(to_toml(spec))
    assert load_spec(tmp_path / "spec.toml") == spec


def test_the_gpt3_shapes_have_the_sizes_of_the_paper():
    ladder, held_out = resolve(load_spec("gpt3"), 50_304)
    published = [125e6, 350e6, 760e6, 1.3e9, 2.7e9, 6.7e9, 13e9, 175e9]
    assert [draft.config.params for draft in ladder + held_out] == pytest.approx(
        published, rel=0.03
    )
