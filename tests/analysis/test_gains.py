import numpy as np
import pandas as pd
import pytest
from scipy import stats

from analysis import TableError, compare_shots
from analysis.gains import Comparison
from analysis.scores import read_scores

SIZES = 1e6, 1e7, 1e8
CLEAN = "params,task,shots,metric,value\n" + "".join(
    f"{size}M,t,{shots},acc,0.{size + shots}\n" for size in (1, 3) for shots in (0, 5)
)


def simulated(chance, slope, seeds=1, seed_noise=0.0):
    """Items of uneven difficulty, whose gain grows by `slope` for each tenfold in size."""
    ease, parts = chance.uniform(0.1, 0.5, 150), []
    for step, params in enumerate(SIZES):
        for seed in range(seeds):
            gain = 0.1 + slope * step + chance.normal(0, seed_noise)
            for shots, odds in [(0, ease), (5, ease + gain)]:
                run = {"family": "f", "model": str(step), "seed": str(seed), "params": params}
                acc = (chance.random(150) < odds).astype(float)
                items = {"task": "t", "shots": shots, "item": range(150), "draw": range(150)}
                parts.append(pd.DataFrame(run | items | {"acc": acc}))
    items = pd.concat(parts)
    key = ["family", "model", "seed", "params", "task", "shots"]
    means = items.groupby(key, as_index=False).agg(value=("acc", "mean")).assign(metric="acc")
    return Comparison("f", "acc", read_scores(means), items.drop(columns="params"))


@pytest.mark.parametrize("options", [{}, {"seeds": 3, "seed_noise": 0.08}])
def test_the_interval_from_paired_items_holds_the_true_slope(options):
    chance = np.random.default_rng(0)
    trends = [simulated(chance, 0.1, **options).trend() for _ in range(40)]
    assert "paired items" in trends[0].basis
    assert sum(trend.low < 0.1 < trend.high for trend in trends) >= 35
    spread = np.std([trend.slope for trend in trends])
    assert np.mean([trend.high - trend.low for trend in trends]) < 7 * spread  # t₄ alone gives 5.6.


def test_with_no_growth_or_no_measure_of_noise_it_cannot_tell(tmp_path):
    assert "cannot tell" in str(simulated(np.random.default_rng(0), 0).trend())
    (tmp_path / "s.csv").write_text(CLEAN)
    assert "noise is unknown" in str(compare_shots(tmp_path / "s.csv")[0].trend())


@pytest.mark.parametrize(
    "text",
    [
        "Results\n\n" + CLEAN.upper().replace(",T,", ",t,").replace(",", ";").replace(".", ","),
        CLEAN.replace("0.", "").replace("\n", "0%\n\n").replace("value0%", "Score"),
        CLEAN + "1M,t,0,acc,0.1\n1M,t,1,acc,\n",
    ],
)
def test_a_table_as_people_save_it_gives_the_same_means(tmp_path, text):
    (tmp_path / "s.csv").write_text(text)
    means = compare_shots(tmp_path / "s.csv")[0].means()
    assert np.allclose(means.reset_index(), [[1e6, 0.1, 0.6], [3e6, 0.3, 0.8]])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1M,t,0,acc,0.2", "row 6: an earlier row gives another value"),
        ("9M,t,0,acc,23", "row 6: an accuracy is from 0 to 1"),
        ("9M,t,few,acc,0.2", 'row 6: shots is "few"'),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, message):
    (tmp_path / "s.csv").write_text(CLEAN + row)
    with pytest.raises(TableError, match=message):
        compare_shots(tmp_path / "s.csv")


@pytest.mark.external
def test_the_gap_of_gpt3_widens_with_and_without_wic(reference):
    [gpt3] = compare_shots(reference / "scores/gpt3.csv")
    means = 100 * gpt3.means()
    assert np.allclose(means.iloc[[0, -1]], [[23.3, 25.3, 25.1], [42.4, 50.8, 57.2]], atol=0.051)
    line = stats.linregress(np.log10(means.index), means["few"] - means["zero"])
    assert 100 * gpt3.trend().slope == pytest.approx(line.slope)
    assert gpt3.suspect == ["wic"]
    assert gpt3.trend().word == gpt3.trend(gpt3.unsuspected).word == "grows"
