"""Seeded rows for the templates in `documents/`. Every name and number is made up.

Row i depends only on its kind and i, so a short file is a prefix of a long one.
"""

import json
import random
from datetime import date, timedelta
from pathlib import Path

from common import cache

words = str.split

FIRST = words(
    "Amélie Björn Chloé Dmitri Elena Farid Grace Hugo Inès Jonas Katarzyna Łukasz Maya Noé Olga Pedro "
    "Quentin Rosa Søren Tomás Uma Victor Wei Yusuf Zoë"
)
LAST = words(
    "Andersen Bianchi Costa Dubois Eriksson Fischer García Horváth Ivanov Jansen Kowalski Lefèvre Müller "
    "Novák O'Brien Petit Quinn Rossi Schmidt Tanaka Urban Vidal Weber Young Zimmer"
)
TRADES = words("Logistics Foods Studio Engineering Medical Textiles Energy Consulting Robotics Marine")
FORMS = ["Ltd", "GmbH", "SAS", "B.V.", "S.p.A.", "& Co"]
STREETS = words("Harbour Mill Station Orchard Castle Linden Market Quarry Bridge Abbey")
CITIES = [
    ("Lyon", "France"),
    ("Köln", "Germany"),
    ("Utrecht", "Netherlands"),
    ("Málaga", "Spain"),
    ("Torino", "Italy"),
    ("Kraków", "Poland"),
    ("Cork", "Ireland"),
    ("Göteborg", "Sweden"),
]
QUALITIES = words("Stainless Galvanised Reinforced Compact Insulated Heavy-duty Precision Recycled Modular Sealed")
PRODUCTS = [
    "hex bolt",
    "cable tray",
    "ball valve",
    "wall bracket",
    "drive belt",
    "air filter",
    "junction box",
    "pressure gauge",
    "hose clamp",
    "bearing unit",
    "floor panel",
    "relay module",
]
PAYMENTS = ["Card payment", "Direct debit", "Transfer to", "Standing order"]
YEAR_START = date(2026, 1, 1)


def money(cents: int) -> str:
    units, rest = divmod(abs(cents), 100)
    return f"{'-' if cents < 0 else ''}{units:,}.{rest:02d}"


def company(rng: random.Random) -> str:
    return f"{rng.choice(LAST)} {rng.choice(TRADES)} {rng.choice(FORMS)}"


def customer(rng: random.Random) -> dict[str, str]:
    city, country = rng.choice(CITIES)
    return {
        "number": f"C-{rng.randrange(10**6):06d}",
        "company": company(rng),
        "name": f"{rng.choice(FIRST)} {rng.choice(LAST)}",
        "street": f"{rng.randint(1, 240)} {rng.choice(STREETS)} Road",
        "city": f"{rng.randint(10000, 99999)} {city}",
        "country": country,
    }


def invoice(rng: random.Random, index: int) -> dict[str, object]:
    issued = YEAR_START + timedelta(days=rng.randrange(365))
    lines, subtotal = [], 0
    for _ in range(rng.randint(8, 12)):
        quantity, price = rng.randint(1, 40), rng.randint(95, 48000)
        subtotal += quantity * price
        lines.append(
            {
                "sku": f"{rng.choice('ABCDEFGH')}{rng.choice('KLMNPRST')}-{rng.randrange(10**5):05d}",
                "description": f"{rng.choice(QUALITIES)} {rng.choice(PRODUCTS)}, {rng.randint(4, 900)} mm",
                "quantity": str(quantity),
                "price": money(price),
                "amount": money(quantity * price),
            }
        )
    vat = (subtotal * 20 + 50) // 100
    return {
        "id": f"INV-2026-{index + 1:06d}",
        "issued": issued.isoformat(),
        "due": (issued + timedelta(days=30)).isoformat(),
        "customer": customer(rng),
        "lines": lines,
        "subtotal": money(subtotal),
        "vat": money(vat),
        "total": money(subtotal + vat),
    }


def statement(rng: random.Random, index: int) -> dict[str, object]:
    opening = balance = rng.randint(100_000, 5_000_000)
    lines = []
    for day in sorted(rng.randrange(90) for _ in range(400)):
        credit = rng.random() < 0.25
        amount = rng.randint(100, 270_000) if credit else -rng.randint(100, 90_000)
        balance += amount
        lines.append(
            {
                "date": (YEAR_START + timedelta(days=day)).isoformat(),
                "reference": f"TX{rng.randrange(10**8):08d}",
                "description": f"{'Transfer from' if credit else rng.choice(PAYMENTS)} {company(rng)}",
                "amount": money(amount),
                "balance": money(balance),
            }
        )
    return {
        "id": f"STM-2026-{index + 1:06d}",
        "period": "2026-01-01 to 2026-03-31",
        "customer": customer(rng),
        "opening": money(opening),
        "closing": money(balance),
        "lines": lines,
    }


def rows_file(kind: str, count: int) -> Path:
    """Return a JSON Lines file of `count` invoices or statements, made on first use."""
    file = cache("rows") / f"{kind}-{count}.jsonl"
    if not file.exists():
        make = {"invoice": invoice, "statement": statement}[kind]
        partial = file.with_suffix(".partial")
        with partial.open("w", encoding="utf-8") as out:
            for index in range(count):
                row = make(random.Random(f"{kind}:1:{index}"), index)
                print(json.dumps(row, ensure_ascii=False, separators=(",", ":")), file=out)
        partial.rename(file)
    return file
