"""A table with ids, categories, dates and gaps, whose labels follow from its numbers."""

import numpy as np
import pandas as pd


def loans(rows):
    draws = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "loan": [f"L{row:04}" for row in range(rows)],
            "income": draws.lognormal(8, 0.5, rows).round(2),
            "debt": draws.normal(0, 1500, rows).round(2),
            "amount": draws.integers(500, 20_000, rows),
            "home": draws.choice(["rent", "groß; café", "own"], rows),
            "opened": pd.Timestamp("2020-01-01") + pd.to_timedelta(draws.integers(1500, size=rows), "D"),
            "branch": draws.choice(["A", "B", "C"], rows),
        }
    )
    table["status"] = np.where(table.debt < 0, "good", "bad")
    table.loc[5::17, ["income", "home"]] = np.nan
    return table


def save_as_in_germany(table, path):
    """As Excel does there, with its formats for money and for thousands."""
    marks = str.maketrans(",.", ".,")
    shown = table.assign(
        income=table.income.map(lambda value: f"{value:,.2f} €".translate(marks), na_action="ignore"),
        amount=table.amount.map(lambda value: f"{value:,}".translate(marks)),
    )
    options = {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y", "lineterminator": "\r\n", "encoding": "cp1252"}
    shown.to_csv(path, index=False, **options)
