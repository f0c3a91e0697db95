"""Baseline agreement report with pandas, scikit-learn and statsmodels.

Usage: `python plain_report.py GOLD_SET`, where the gold set has one criterion.
"""

import sys
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import cohen_kappa_score
from statsmodels.stats.inter_rater import aggregate_raters, fleiss_kappa

BOOTSTRAP_COUNT = 2000

gold_set_directory = Path(sys.argv[1])
labels, verdicts = (
    pd.read_csv(gold_set_directory / "labels.csv"),
    pd.read_csv(gold_set_directory / "verdicts.csv"),
)
codes = {value: code for code, value in enumerate(sorted(labels.value.unique()))}
rater_codes = labels.assign(code=labels.value.map(codes)).pivot(
    index="trace_id", columns="rater", values="code"
)
judge_codes = verdicts.assign(code=verdicts.value.map(codes)).pivot(
    index="trace_id", columns="judge", values="code"
)
table = rater_codes.join(judge_codes).assign(gold=rater_codes.mode(axis=1)[0])


def compute_kappas(rows):
    kappas = {
        f"{rater_a} - {rater_b}": cohen_kappa_score(rows[rater_a], rows[rater_b])
        for rater_a, rater_b in combinations(rater_codes.columns, 2)
    }
    kappas["Fleiss"] = fleiss_kappa(aggregate_raters(rows[rater_codes.columns].to_numpy())[0])
    for judge in judge_codes.columns:
        scored_rows = rows[rows[judge].notna()]
        kappas[judge] = cohen_kappa_score(scored_rows.gold, scored_rows[judge])
    return kappas


rng = np.random.default_rng(0)
bootstrap_kappas = pd.DataFrame(
    compute_kappas(table.sample(frac=1, replace=True, random_state=rng)) for _ in range(BOOTSTRAP_COUNT)
)
print(
    pd.DataFrame(
        {
            "kappa": compute_kappas(table),
            "low": bootstrap_kappas.quantile(0.025),
            "high": bootstrap_kappas.quantile(0.975),
        }
    )
)
