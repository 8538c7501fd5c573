"""Writes the generated tables in ``examples/`` that the tutorial uses."""

from pathlib import Path

import numpy as np
import pandas as pd

TEAMS = np.array(["design", "research", "sales"])


def generate_company(seed: int, size: int, first_id: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Generated staff who mostly write to their own team, and whose columns only hint at it."""
    random = np.random.default_rng(seed)
    team = random.integers(len(TEAMS), size=size)
    hint = np.where(random.random(size) < 0.5, team, random.integers(len(TEAMS), size=size))
    ids = np.array([f"E{number:04}" for number in range(first_id, first_id + size)])
    nodes = pd.DataFrame(
        {
            "id": ids,
            "office": np.array(["Lisbon", "Oslo", "Turin"])[hint],
            "trips": random.lognormal(0.4 * team, 1.3).astype(int),
            "years": np.where(
                random.random(size) < 0.05, np.nan, random.gamma(3, 2, size).round(1)
            ),
            "remote": random.random(size) < 0.5 - 0.15 * team,
            "team": TEAMS[team],
        }
    )
    src, dst = random.integers(size, size=(2, 12 * size))
    kept = (src != dst) & ((team[src] == team[dst]) | (random.random(len(src)) < 0.08))
    return nodes, pd.DataFrame({"src": ids[src[kept]], "dst": ids[dst[kept]]})


def generate_shop(seed: int, size: int) -> dict[str, pd.DataFrame]:
    """Generated customers who order at their own pace, and often leave after a flimsy product."""
    random, first_day, days = np.random.default_rng(seed), pd.Timestamp("2024-01-01"), 547
    price = random.lognormal(3, 0.6, 30).round(2)
    is_flimsy = random.random(len(price)) < 0.2
    joined = np.sort(random.integers(days - 30, size=size))
    rows = []
    for customer, day in enumerate(joined, start=1):
        pace = random.uniform(8, 18)
        while day < days:
            product = random.integers(len(price))
            rows.append((day, customer, product + 1, 1 + random.poisson(0.5)))
            if random.random() < (0.7 if is_flimsy[product] else 0.01):
                break
            day += 1 + int(random.gamma(8, pace / 8))
    orders = pd.DataFrame(sorted(rows), columns=["date", "customer_id", "product_id", "count"])
    orders["date"] = first_day + pd.to_timedelta(orders.date, unit="D")
    orders.insert(0, "order_id", range(1, len(orders) + 1))

    month, examples = pd.Timedelta(days=30), []
    for date in pd.date_range("2024-02-01", "2025-06-01", freq="MS"):
        recent = orders.customer_id[orders.date.between(date - month, date, "left")].unique()
        staying = orders.customer_id[orders.date.between(date, date + month, "left")]
        leaves = np.where(np.isin(recent, staying), "no", "yes")
        examples.append(pd.DataFrame({"id": recent, "date": date, "leaves": leaves}))
    customers = {
        "customer_id": range(1, size + 1),
        "region": random.choice(["north", "south", "west"], size),
        "joined": first_day + pd.to_timedelta(joined, unit="D"),
    }
    products = {
        "product_id": range(1, len(price) + 1),
        "price": price,
        "material": np.where(is_flimsy, "plastic", random.choice(["steel", "wood"], len(price))),
    }
    return {
        "shop/customers": pd.DataFrame(customers),
        "shop/products": pd.DataFrame(products),
        "shop/orders": orders,
        "shop_leavers": pd.concat(examples),
    }


def generate_payments(seed: int, accounts: int, rows: int, unreviewed: int) -> pd.DataFrame:
    """Generated transfers. Fraud mostly ends in a few accounts, and is often large and online."""
    random = np.random.default_rng(seed)
    is_fraud = random.random(rows) < 0.08
    src, dst = random.integers(accounts, size=(2, rows))
    to_mule = random.random(rows) < np.where(is_fraud, 0.85, 0.01)
    dst = np.where(to_mule, random.choice(random.permutation(accounts)[:12], rows), dst)
    src = np.where(src == dst, (src + 1) % accounts, src)
    is_online = random.random(rows) < np.where(is_fraud, 0.8, 0.5)
    verdict = np.where(is_fraud, "yes", "no")
    return pd.DataFrame(
        {
            "transfer_id": [f"T{number:04}" for number in range(1, rows + 1)],
            "src": [f"A{number:03}" for number in src],
            "dst": [f"A{number:03}" for number in dst],
            "amount": random.lognormal(4 + 0.8 * is_fraud, 1).round(2),
            "channel": np.where(is_online, "online", "branch"),
            "fraud": np.where(np.arange(rows) < rows - unreviewed, verdict, ""),
        }
    )


if __name__ == "__main__":
    generate_payments(2, 200, 2_000, 200).to_csv(Path("examples", "payments.csv"), index=False)
    for name, table in generate_shop(2, 600).items():
        table.to_csv(Path("examples", f"{name}.csv"), index=False)
    for prefix, (nodes, edges) in {
        "": generate_company(0, 300, 1),
        "new_": generate_company(1, 120, 501),
    }.items():
        nodes = nodes.drop(columns="team") if prefix else nodes
        nodes.to_csv(Path("examples", f"{prefix}nodes.csv"), index=False)
        edges.to_csv(Path("examples", f"{prefix}edges.csv"), index=False)
