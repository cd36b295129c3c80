import numpy as np
import pandas as pd
import pytest

import analysis
from benchmarks.verdicts import DESIGNS, estimates, simulate

LINE, GRID = DESIGNS
FLOPS = np.geomspace(1e16, 1e20, 9)


def table(worth=2.0, **columns):
    """Exact runs of a baseline, and of a variant whose compute is worth more."""
    params = np.sqrt(FLOPS / 120)
    return pd.concat(
        [
            pd.DataFrame({"variant": name, "params": params, "tokens": 20 * params}).assign(
                loss=1.7 + 500 / (factor * FLOPS) ** 0.15, **{k: x[n] for k, x in columns.items()}
            )
            for n, (name, factor) in enumerate([("base", 1), ("new", worth)])
        ],
        ignore_index=True,
    )


def verdict(runs, *arguments, **options):
    return analysis.compare(runs, *arguments, **options).verdicts[0]


def test_an_exact_multiplier_is_recovered_with_the_compute_at_which_it_holds():
    found = verdict(table()).to_dict()
    assert (found["multiplier"], found["verdict"]) == (pytest.approx(2, rel=1e-3), "wins")
    assert found["loss"] == pytest.approx(1.7 + 500 / (2 * found["flops"]) ** 0.15)
    assert found["loss"] == pytest.approx(table()["loss"][[9, 8]].mean())
    assert "seed noise is unmeasured" in found["text"] and "do not cross" in found["text"]
    assert verdict(table(), "NEW").multiplier.value == pytest.approx(0.5, rel=1e-3)
    assert verdict(table(1)).word == "cannot be told apart"


@pytest.mark.parametrize("seeds", [1, 3])
def test_intervals_hold_at_their_rate(seeds):
    two, one = estimates(LINE, 2, seeds, 40), estimates(LINE, 1, seeds, 40)
    assert two["value"].between(1.8, 2.2).all()
    assert 32 <= ((two["low"] < 2) & (two["high"] > 2)).sum() < 40
    assert ((one["low"] > 1) | (one["high"] < 1)).sum() <= 7


def test_a_grid_of_sizes_and_budgets_gives_the_multiplier_in_any_order():
    runs = simulate(GRID, 2, 3, 0.002, np.random.default_rng(0))
    found = verdict(runs)
    assert found.multiplier.value == pytest.approx(2, rel=0.1)
    assert "unmeasured" not in str(found)
    shuffled = runs.sample(frac=1, random_state=0)
    assert verdict(shuffled, "a").multiplier == pytest.approx(found.multiplier)


def test_a_gain_that_fades_has_a_trend_and_a_crossing():
    found = verdict(table((FLOPS / 1e18) ** -0.2))
    assert found.trend.value == pytest.approx(10**-0.2, rel=0.01)
    assert found.crossing == pytest.approx(1e18, rel=0.3)
    assert "shrinks" in str(found) and "then base leads" in str(found)


def test_a_slower_variant_can_win_in_flops_and_lose_in_seconds():
    runs = table(device_seconds=[FLOPS / 1e15, 4 * FLOPS / 1e15])
    assert verdict(runs, cost="seconds").multiplier.value == pytest.approx(0.5, rel=1e-3)


def test_other_tokenizers_are_compared_in_bits_per_byte():
    runs = table(vocab_size=[1000, 4000])
    with pytest.raises(analysis.TableError, match="bits_per_byte"):
        verdict(runs)
    runs = runs.assign(bits_per_byte=runs["loss"] / 2, loss=runs["loss"] * np.repeat([1, 1.3], 9))
    assert verdict(runs).multiplier.value == pytest.approx(2, rel=1e-3)


def test_a_best_setting_at_the_edge_of_its_grid_gives_no_verdict():
    def grid(best):
        trials = (table().assign(lr=lr).eval(f"loss = loss + {abs(lr - best)}") for lr in (1, 2, 3))
        return verdict(pd.concat(trials))

    assert grid(2).word == "wins"
    assert grid(3).word is None and "edge of its grid" in str(grid(3))
    assert verdict(table(edge=["", "train.learning_rate"])).word is None


def test_variants_that_share_no_loss_or_never_finished_get_words_and_no_number():
    far = verdict(table(1e6))
    assert (far.word, far.multiplier) == ("wins", None)
    assert verdict(table(1e6).drop(range(1, 9))).word is None  # One run is no curve.
    failed = verdict(table(status=["ok", "diverged"]))
    assert failed.word is None and "no run of new finished" in str(failed)


def test_a_bad_table_is_refused():
    for runs, message in [
        (table().drop(columns="variant"), "no column for variant"),
        (table()[:9], "2 to 50 variants"),
        (pd.concat([table(corpus="aa"), table(corpus="bb")]), "corpus"),
    ]:
        with pytest.raises(analysis.TableError, match=message):
            verdict(runs)
    with pytest.raises(analysis.TableError, match='variants are "base", "new"'):
        verdict(table(), "old")
