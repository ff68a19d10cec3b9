"""TPC-H's queries 1, 3, 5, 6 and 10 as streams, beside DuckDB's answers."""

import concurrent.futures
import subprocess
import sys
from datetime import date
from decimal import Decimal
from pathlib import Path

import duckdb
import pytest
from pyarrow.compute import field, scalar

from gridnode.mapreduce import Count, Mean, Sum
from gridnode.mapreduce.client.stream import joins
from harness.gate import Gate
from harness.waiting import wait_until

NET = "l_extendedprice * (1 - l_discount)"
CUSTOMER = ["c_custkey", "c_name", "c_acctbal", "c_phone", "n_name", "c_address", "c_comment"]
SQL = {
    1: f"""select l_returnflag, l_linestatus, sum(l_quantity), sum(l_extendedprice), sum({NET}),
        sum({NET} * (1 + l_tax)), avg(l_quantity), avg(l_extendedprice), avg(l_discount), count(*)
        from lineitem where l_shipdate <= '1998-09-02' group by 1, 2 order by 1, 2""",
    3: f"""select l_orderkey, o_orderdate, o_shippriority, sum({NET})
        from customer, orders, lineitem
        where c_mktsegment = 'BUILDING' and c_custkey = o_custkey and l_orderkey = o_orderkey
        and o_orderdate < '1995-03-15' and l_shipdate > '1995-03-15'
        group by 1, 2, 3 order by 4 desc, 2 limit 10""",
    5: f"""select n_name, sum({NET}) from customer, orders, lineitem, supplier, nation, region
        where c_custkey = o_custkey and l_orderkey = o_orderkey and l_suppkey = s_suppkey
        and c_nationkey = s_nationkey and s_nationkey = n_nationkey and n_regionkey = r_regionkey
        and r_name = 'ASIA' and o_orderdate >= '1994-01-01' and o_orderdate < '1995-01-01'
        group by 1 order by 2 desc""",
    6: """select sum(l_extendedprice * l_discount) from lineitem
        where l_shipdate >= '1994-01-01' and l_shipdate < '1995-01-01'
        and l_discount between 0.05 and 0.07 and l_quantity < 24""",
    10: f"""select {", ".join(CUSTOMER)}, sum({NET}) from customer, orders, lineitem, nation
        where c_custkey = o_custkey and l_orderkey = o_orderkey and c_nationkey = n_nationkey
        and o_orderdate >= '1993-10-01' and o_orderdate < '1994-01-01' and l_returnflag = 'R'
        group by all order by 8 desc limit 20""",
}


def net():
    return field("l_extendedprice") * (scalar(1) - field("l_discount"))


def within(column, start, stop):
    return (field(column) >= start) & (field(column) < stop)


def query_1(read):
    lines = read("lineitem").filter(field("l_shipdate") <= date(1998, 9, 2))
    totals = lines.group_by("l_returnflag", "l_linestatus").aggregate(
        quantity=Sum("l_quantity"),
        price=Sum("l_extendedprice"),
        net=Sum(net()),
        charge=Sum(net() * (field("l_tax") + 1)),
        mean_quantity=Mean("l_quantity"),
        mean_price=Mean("l_extendedprice"),
        mean_discount=Mean("l_discount"),
        count=Count(),
    )
    return totals.sort(["l_returnflag", "l_linestatus"])


def query_3(read, in_stage=lambda number, stream: stream):
    customers = in_stage(1, read("customer")).filter(field("c_mktsegment") == "BUILDING")
    orders = in_stage(2, read("orders")).filter(field("o_orderdate") < date(1995, 3, 15))
    lines = in_stage(3, read("lineitem")).filter(field("l_shipdate") > date(1995, 3, 15))
    orders = in_stage(4, orders.join(customers, "o_custkey", "c_custkey"))
    lines = in_stage(5, lines.join(orders, "l_orderkey", "o_orderkey"))
    groups = lines.group_by("l_orderkey", "o_orderdate", "o_shippriority")
    revenues = in_stage(6, groups.aggregate(revenue=Sum(net())))
    return in_stage(7, revenues.sort(["revenue", "o_orderdate"], [True, False]).limit(10))


def query_5(read):
    asia = read("region").filter(field("r_name") == "ASIA")
    nations = read("nation").join(asia, "n_regionkey", "r_regionkey")
    suppliers = read("supplier").join(nations, "s_nationkey", "n_nationkey")
    orders = read("orders").filter(within("o_orderdate", date(1994, 1, 1), date(1995, 1, 1)))
    orders = orders.join(read("customer"), "o_custkey", "c_custkey")
    lines = read("lineitem").join(orders, "l_orderkey", "o_orderkey")
    local = lines.join(suppliers, ["l_suppkey", "c_nationkey"], ["s_suppkey", "s_nationkey"])
    return local.group_by("n_name").aggregate(revenue=Sum(net())).sort("revenue", descending=True)


def query_6(read):
    lines = read("lineitem").filter(within("l_shipdate", date(1994, 1, 1), date(1995, 1, 1)))
    lines = lines.filter(within("l_discount", Decimal("0.05"), Decimal("0.08")))
    lines = lines.filter(field("l_quantity") < 24)
    return lines.group_by().aggregate(revenue=Sum(field("l_extendedprice") * field("l_discount")))


def query_10(read):
    orders = read("orders").filter(within("o_orderdate", date(1993, 10, 1), date(1994, 1, 1)))
    customers = read("customer").join(read("nation"), "c_nationkey", "n_nationkey")
    lines = read("lineitem").filter(field("l_returnflag") == "R")
    lines = lines.join(orders, "l_orderkey", "o_orderkey").join(customers, "o_custkey", "c_custkey")
    return lines.group_by(CUSTOMER).aggregate(revenue=Sum(net())).top(20, by="revenue")


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    folder, generator = (
        tmp_path_factory.mktemp("tpch"),
        Path(sys.executable).with_name("tpchgen-cli"),
    )
    command = [generator, "parquet", "--scale-factor=0.02", "--parts=3", f"--output-dir={folder}"]
    subprocess.run(command, check=True, capture_output=True)
    return folder


def assert_as_in_duckdb(number, rows, tables):
    with duckdb.connect() as database:
        for table in tables.iterdir():
            database.read_parquet(f"{table}/*.parquet").create_view(table.name)
        answer = database.sql(SQL[number]).fetchall()
    # DuckDB's mean of decimals is a float.
    found = [[float(v) if "mean" in name else v for name, v in row.items()] for row in rows]
    expected = [[pytest.approx(v, 1e-12) if type(v) is float else v for v in row] for row in answer]
    assert answer and found == expected


@pytest.mark.parametrize("broadcast_bytes", [-1, joins.BROADCAST_BYTES])
def test_the_queries(manager, tables, monkeypatch, broadcast_bytes):
    monkeypatch.setattr(joins, "BROADCAST_BYTES", broadcast_bytes)
    for number in SQL:
        rows = globals()[f"query_{number}"](lambda name: manager.read(tables / name))
        assert_as_in_duckdb(number, rows, tables)


def test_a_node_dies_in_each_stage_in_turn(cluster, tables, tmp_path, monkeypatch):
    monkeypatch.setattr(joins, "BROADCAST_BYTES", -1)
    cluster.form("ABC")
    manager, gates = cluster.connect("A"), {n: Gate(tmp_path / f"gate{n}") for n in range(1, 8)}

    def in_stage(number, stream):
        gate = gates[number]
        return stream.map_batches(lambda table: gate.pass_through() or table)

    stream = query_3(lambda name: manager.read(tables / name), in_stage).backup_tasks(False)
    assert stream.explain().count("\nstage ") + 1 == len(gates)
    with concurrent.futures.ThreadPoolExecutor() as threads:
        future, closed = threads.submit(stream.to_list), dict(gates)
        while closed:
            number = wait_until(
                lambda: next((n for n in closed if closed[n].waiting()), 0) or future.done()
            )
            assert not future.done(), future.result()
            gate = closed.pop(number)
            name = max(gate.waiting().values())  # the master only if no other is at work on it
            cluster.nodes[name].kill()
            cluster.start(name)
            cluster.wait(3)
            gate.open()
        assert_as_in_duckdb(3, future.result(), tables)
