"""Independent parsers accept the bank files of the manual's examples, and the layouts that write them read them."""

import csv
import shutil
from decimal import Decimal
from pathlib import Path
from random import Random
from typing import Any

import achkit
import pytest
from bai2 import bai2

from driver import Node, Rawflow, any_limits, node, raw

EXAMPLES = Path(__file__).parent.parent / "docs" / "examples"

Rows = list[dict[str, Any]]


def copy(rawflow: Rawflow, example: str) -> None:
    shutil.copytree(EXAMPLES / example, rawflow.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("out"))


def given(rawflow: Rawflow, table: str) -> Rows:
    with (rawflow.folder / "in" / f"{table}.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def give(rawflow: Rawflow, table: str, rows: list[list[Any]]) -> None:
    """Replaces an input's rows."""
    header = list(given(rawflow, table)[0])
    with (rawflow.folder / "in" / f"{table}.csv").open("w") as file:
        csv.writer(file).writerows([header, *rows])


def read_back(rawflow: Rawflow, path: str, **options: Any) -> dict[str, Rows]:
    source: Node = node("records", path, layout="layout.yaml", **options)
    rawflow.call(
        "run", rawflow.job_of({"file": source}, {"all": raw("read/{@table}.arrow", **{"from": "file.*"})}, "read.yaml")
    )
    return {file.stem: rawflow.read(f"read/{file.name}").to_pylist() for file in (rawflow.folder / "read").iterdir()}


def with_parents(rows: Rows, parents: Rows) -> list[tuple[dict[str, Any], dict[str, Any]]]:
    by_line = {parent["_line"]: parent for parent in parents}
    return [(row, by_line[row["_parent_line"]]) for row in rows]


def cents(amount: str | Decimal) -> int:
    return int(Decimal(amount) * 100)


def money(rng: Random, least: int = 1) -> Decimal:
    return Decimal(rng.randint(least, 9_999_999)).scaleb(-2)


def many_payments(rawflow: Rawflow, rng: Random) -> None:
    """So many that the entry hashes outgrow their ten digits."""

    def payment(number: int) -> list[Any]:
        bank = f"99{rng.randrange(10**6):06}"
        check = -sum(int(digit) * weight for digit, weight in zip(bank, [3, 7, 1] * 3, strict=False)) % 10
        account, remittance = f"{rng.randrange(10**9):010}", rng.choice(["", f"INVOICE {number}"])
        code = rng.choice([22, 27, 32, 37])
        return [number, rng.randrange(5), code, f"{bank}{check}", account, money(rng), "", f"Firm {number}", remittance]

    give(rawflow, "batches", [[number, "CCD", "SUPPLIERS", "2026-04-01"] for number in range(5)])
    give(rawflow, "payments", [payment(number) for number in rng.sample(range(10**6), 3000)])


@pytest.mark.parametrize("is_large", [False, True], ids=["example", "large"])
def test_nacha(rawflow: Rawflow, rng: Random, is_large: bool) -> None:
    copy(rawflow, "nacha")
    if is_large:
        many_payments(rawflow, rng)
    rawflow.call("run", "job.yaml", *any_limits(rng))
    text = rawflow.texts("out")["payments.ach"]
    assert achkit.validate(text) == {"ok": True, "errors": []}

    numbers = {row["id"]: number for number, row in enumerate(given(rawflow, "batches"), 1)}
    expected = sorted(
        (numbers[row["batch"]], int(row["id"]), row["routing"], row["account"], cents(row["amount"]), row["remittance"])
        for row in given(rawflow, "payments")
    )
    file, found = achkit.parse(text), []
    for batch in file["batches"]:
        directions = {entry["txn_code"] % 10 for entry in batch["entries"]}
        assert batch["service_class"] == (220 if directions == {2} else 225 if directions == {7} else 200)
        assert batch["control"]
        for entry in batch["entries"]:
            trace, addenda = entry["trace_number"][8:], entry["addenda"]
            assert [(it["sequence"], it["entry_detail_sequence"]) for it in addenda] == [(1, trace)] * entry[
                "addenda_flag"
            ]
            values = entry["routing"], entry["account"], entry["amount_cents"], "".join(it["info"] for it in addenda)
            found.append((batch["batch_number"], int(trace), *values))
    assert found == expected

    read = read_back(rawflow, "out/payments.ach", delimiter="", fill={"multiple_of": 10, "text": "9"})
    notes = {entry["_line"]: row["remittance"] for row, entry in with_parents(read["addenda"], read["entries"])}
    found = []
    for row, batch in with_parents(read["entries"], read["batches"]):
        values = f"{row['bank']}{row['check_digit']}", row["account"], cents(row["amount"]), notes.get(row["_line"], "")
        found.append((batch["number"], row["trace"], *values))
    assert found == expected
    [control] = read["file_control"]
    assert control["entry_hash"] == int(file["control"]["entry_hash"])
    assert cents(control["credits"]) == file["control"]["total_credit"]


def many_transactions(rawflow: Rawflow, rng: Random) -> None:
    customers, accounts = [f"FIRM{number}" for number in range(7)], [f"{number:010}" for number in range(1500)]
    give(rawflow, "customers", [[customer, rng.choice(["USD", "CAD"])] for customer in customers])
    owners = customers + rng.choices(customers, k=len(accounts) - len(customers))
    balances = [[*pair, money(rng, -9_999_999), money(rng, -9_999_999)] for pair in zip(accounts, owners, strict=True)]
    give(rawflow, "accounts", balances)
    rows = [[n, rng.choice(accounts), rng.choice([165, 475]), money(rng), rng.choice(["", n])] for n in range(3000)]
    give(rawflow, "transactions", rows)


@pytest.mark.parametrize("is_large", [False, True], ids=["example", "large"])
def test_bai2(rawflow: Rawflow, rng: Random, is_large: bool) -> None:
    copy(rawflow, "bai2")
    if is_large:
        many_transactions(rawflow, rng)
    rawflow.call("run", "job.yaml", *any_limits(rng))
    balances = sorted(
        (row["customer"], row["number"], cents(row["opening"]), cents(row["closing"]))
        for row in given(rawflow, "accounts")
    )
    transactions = {
        int(row["id"]): (row["account"], row["type_code"], cents(row["amount"]), row["reference"] or None)
        for row in given(rawflow, "transactions")
    }

    file = bai2.parse_from_string(rawflow.texts("out")["statement.bai"], check_integrity=True)
    accounts = [(group, account) for group in file.children for account in group.children]
    assert balances == [
        (
            group.header.ultimate_receiver_id,
            it.header.customer_account_number,
            *(s.amount for s in it.header.summary_items),
        )
        for group, it in accounts
    ]
    assert transactions == {
        int(it.bank_reference): (
            account.header.customer_account_number,
            it.type_code.code,
            it.amount,
            it.customer_reference,
        )
        for _, account in accounts
        for it in account.children
    }

    read = read_back(rawflow, "out/statement.bai", quote="none", line_suffix="/")
    assert balances == [
        (group["receiver"], row["number"], cents(row["opening"]), cents(row["closing"]))
        for row, group in with_parents(read["accounts"], read["groups"])
    ]
    assert transactions == {
        row["bank_reference"]: (account["number"], str(row["type_code"]), cents(row["amount"]), row["reference"])
        for row, account in with_parents(read["transactions"], read["accounts"])
    }
    assert [cents(row["control_total"]) for row in read["file_trailer"]] == [file.trailer.file_control_total]


def test_sales_orders_read_back(rawflow: Rawflow) -> None:
    copy(rawflow, "sales_orders")
    read = read_back(rawflow, "expected/orders.txt")
    assert {row["id"]: row["customer"] for row in read["orders"]} == {
        int(row["id"]): row["customer"] for row in given(rawflow, "orders")
    }
    assert {
        (order["id"], row["product"], row["amount"]) for row, order in with_parents(read["lines"], read["orders"])
    } == {
        (int(row["order_id"]), row["product"], int(row["quantity"]) * Decimal(row["unit_price"]))
        for row in given(rawflow, "lines")
    }
