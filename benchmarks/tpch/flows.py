"""The 22 queries of TPC-H as plain flows. Each function gets `read`, which begins a flow from a table's name."""

from collections.abc import Callable
from typing import Any

Flow = Any
Read = Callable[[str], Flow]
REVENUE = "l_extendedprice * (1 - l_discount)"


def nations_of(read: Read, region: str) -> Flow:
    return read("nation").join(read("region").where(f"r_name = '{region}'"), "n_regionkey", right_on="r_regionkey")


def suppliers_of(read: Read, nation: str) -> Flow:
    return read("supplier").join(read("nation").where(f"n_name = '{nation}'"), "s_nationkey", right_on="n_nationkey")


def q1(read: Read) -> Flow:
    return (
        read("lineitem")
        .where("l_shipdate <= date '1998-09-02'")
        .group_by(
            "l_returnflag",
            "l_linestatus",
            sum_qty="sum(l_quantity)",
            sum_base_price="sum(l_extendedprice)",
            sum_disc_price=f"sum({REVENUE})",
            sum_charge=f"sum({REVENUE} * (1 + l_tax))",
            avg_qty="avg(l_quantity)",
            avg_price="avg(l_extendedprice)",
            avg_disc="avg(l_discount)",
            count_order="count(*)",
        )
        .sort("l_returnflag", "l_linestatus")
    )


def q2(read: Read) -> Flow:
    suppliers = read("supplier").join(nations_of(read, "EUROPE"), "s_nationkey", right_on="n_nationkey")
    offers = (
        read("part")
        .where("p_size = 15 and p_type like '%BRASS'")
        .join(read("partsupp"), "p_partkey", right_on="ps_partkey")
        .join(suppliers, "ps_suppkey", right_on="s_suppkey")
    )
    cheapest = offers.group_by("p_partkey", ps_supplycost="min(ps_supplycost)")
    return (
        offers.join(cheapest, ["p_partkey", "ps_supplycost"])
        .select("s_acctbal", "s_name", "n_name", "p_partkey", "p_mfgr", "s_address", "s_phone", "s_comment")
        .sort("s_acctbal", "n_name", "s_name", "p_partkey", descending=[True, False, False, False], limit=100)
    )


def q3(read: Read) -> Flow:
    customers = read("customer").where("c_mktsegment = 'BUILDING'")
    orders = read("orders").where("o_orderdate < date '1995-03-15'").join(customers, "o_custkey", right_on="c_custkey")
    return (
        read("lineitem")
        .where("l_shipdate > date '1995-03-15'")
        .join(orders, "l_orderkey", right_on="o_orderkey")
        .group_by("l_orderkey", "o_orderdate", "o_shippriority", revenue=f"sum({REVENUE})")
        .sort("revenue", "o_orderdate", descending=[True, False], limit=10)
    )


def q4(read: Read) -> Flow:
    late = read("lineitem").where("l_commitdate < l_receiptdate")
    return (
        read("orders")
        .where("o_orderdate >= date '1993-07-01' and o_orderdate < date '1993-10-01'")
        .join(late, "o_orderkey", "semi", right_on="l_orderkey")
        .group_by("o_orderpriority", order_count="count(*)")
        .sort("o_orderpriority")
    )


def q5(read: Read) -> Flow:
    customers = read("customer").join(nations_of(read, "ASIA"), "c_nationkey", right_on="n_nationkey")
    orders = (
        read("orders")
        .where("o_orderdate >= date '1994-01-01' and o_orderdate < date '1995-01-01'")
        .join(customers, "o_custkey", right_on="c_custkey")
    )
    return (
        read("lineitem")
        .join(orders, "l_orderkey", right_on="o_orderkey")
        .join(read("supplier"), ["l_suppkey", "c_nationkey"], right_on=["s_suppkey", "s_nationkey"])
        .group_by("n_name", revenue=f"sum({REVENUE})")
        .sort("revenue", descending=True)
    )


def q6(read: Read) -> Flow:
    return (
        read("lineitem")
        .where("l_shipdate >= date '1994-01-01' and l_shipdate < date '1995-01-01'")
        .where("l_discount between 0.05 and 0.07 and l_quantity < 24")
        .group_by(revenue="sum(l_extendedprice * l_discount)")
    )


def q7(read: Read) -> Flow:
    sellers = read("nation").select("n_nationkey", supp_nation="n_name")
    buyers = read("nation").select("n_nationkey", cust_nation="n_name")
    customers = read("customer").join(buyers, "c_nationkey", right_on="n_nationkey")
    return (
        read("lineitem")
        .where("l_shipdate between date '1995-01-01' and date '1996-12-31'")
        .join(read("supplier").join(sellers, "s_nationkey", right_on="n_nationkey"), "l_suppkey", right_on="s_suppkey")
        .join(read("orders").join(customers, "o_custkey", right_on="c_custkey"), "l_orderkey", right_on="o_orderkey")
        .where(
            "(supp_nation = 'FRANCE' and cust_nation = 'GERMANY')"
            " or (supp_nation = 'GERMANY' and cust_nation = 'FRANCE')"
        )
        .group_by("supp_nation", "cust_nation", {"l_year": "year(l_shipdate)"}, revenue=f"sum({REVENUE})")
        .sort("supp_nation", "cust_nation", "l_year")
    )


def q8(read: Read) -> Flow:
    customers = read("customer").join(nations_of(read, "AMERICA"), "c_nationkey", "semi", right_on="n_nationkey")
    orders = read("orders").where("o_orderdate between date '1995-01-01' and date '1996-12-31'")
    return (
        read("lineitem")
        .join(read("part").where("p_type = 'ECONOMY ANODIZED STEEL'"), "l_partkey", right_on="p_partkey")
        .join(orders, "l_orderkey", right_on="o_orderkey")
        .join(customers, "o_custkey", right_on="c_custkey")
        .join(read("supplier"), "l_suppkey", right_on="s_suppkey")
        .join(read("nation"), "s_nationkey", right_on="n_nationkey")
        .group_by(
            {"o_year": "year(o_orderdate)"},
            mkt_share=f"sum(case when n_name = 'BRAZIL' then {REVENUE} else 0 end) / sum({REVENUE})",
        )
        .sort("o_year")
    )


def q9(read: Read) -> Flow:
    return (
        read("lineitem")
        .join(read("part").where("p_name like '%green%'"), "l_partkey", right_on="p_partkey")
        .join(read("partsupp"), ["l_partkey", "l_suppkey"], right_on=["ps_partkey", "ps_suppkey"])
        .join(read("supplier"), "l_suppkey", right_on="s_suppkey")
        .join(read("orders"), "l_orderkey", right_on="o_orderkey")
        .join(read("nation"), "s_nationkey", right_on="n_nationkey")
        .group_by("n_name", {"o_year": "year(o_orderdate)"}, profit=f"sum({REVENUE} - ps_supplycost * l_quantity)")
        .sort("n_name", "o_year", descending=[False, True])
    )


def q10(read: Read) -> Flow:
    orders = read("orders").where("o_orderdate >= date '1993-10-01' and o_orderdate < date '1994-01-01'")
    customer = ["o_custkey", "c_name", "c_acctbal", "c_phone", "n_name", "c_address", "c_comment"]
    return (
        read("lineitem")
        .where("l_returnflag = 'R'")
        .join(orders, "l_orderkey", right_on="o_orderkey")
        .join(read("customer"), "o_custkey", right_on="c_custkey")
        .join(read("nation"), "c_nationkey", right_on="n_nationkey")
        .group_by(customer, revenue=f"sum({REVENUE})")
        .sort("revenue", descending=True, limit=20)
    )


def q11(read: Read) -> Flow:
    stock = read("partsupp").join(suppliers_of(read, "GERMANY"), "ps_suppkey", right_on="s_suppkey")
    total = stock.group_by(total="sum(ps_supplycost * ps_availqty)")
    return (
        stock.group_by("ps_partkey", worth="sum(ps_supplycost * ps_availqty)")
        .join(total, how="cross")
        .where("worth > total * 0.00001")
        .select("ps_partkey", "worth")
        .sort("worth", "ps_partkey", descending=[True, False])
    )


def q12(read: Read) -> Flow:
    is_urgent = "o_orderpriority in ('1-URGENT', '2-HIGH')"
    return (
        read("orders")
        .join(read("lineitem"), "o_orderkey", right_on="l_orderkey")
        .where(
            "l_shipmode in ('MAIL', 'SHIP') and l_commitdate < l_receiptdate and l_shipdate < l_commitdate"
            " and l_receiptdate >= date '1994-01-01' and l_receiptdate < date '1995-01-01'"
        )
        .group_by("l_shipmode", high=f"count(*) filter ({is_urgent})", low=f"count(*) filter (not {is_urgent})")
        .sort("l_shipmode")
    )


def q13(read: Read) -> Flow:
    orders = read("orders").where("o_comment not like '%special%requests%'")
    return (
        read("customer")
        .join(orders, "c_custkey", "left", right_on="o_custkey")
        .group_by("c_custkey", c_count="count(o_orderkey)")
        .group_by("c_count", custdist="count(*)")
        .sort("custdist", "c_count", descending=True)
    )


def q14(read: Read) -> Flow:
    return (
        read("lineitem")
        .where("l_shipdate >= date '1995-09-01' and l_shipdate < date '1995-10-01'")
        .join(read("part"), "l_partkey", right_on="p_partkey")
        .group_by(share=f"100.00 * sum(case when p_type like 'PROMO%' then {REVENUE} else 0 end) / sum({REVENUE})")
    )


def q15(read: Read) -> Flow:
    revenues = (
        read("lineitem")
        .where("l_shipdate >= date '1996-01-01' and l_shipdate < date '1996-04-01'")
        .group_by("l_suppkey", revenue=f"sum({REVENUE})")
    )
    best = revenues.join(revenues.group_by(revenue="max(revenue)"), "revenue")
    return (
        read("supplier")
        .join(best, "s_suppkey", right_on="l_suppkey")
        .select("s_suppkey", "s_name", "s_address", "s_phone", "revenue")
        .sort("s_suppkey")
    )


def q16(read: Read) -> Flow:
    parts = read("part").where(
        "p_brand <> 'Brand#45' and p_type not like 'MEDIUM POLISHED%' and p_size in (49, 14, 23, 45, 19, 3, 36, 9)"
    )
    blamed = read("supplier").where("s_comment like '%Customer%Complaints%'")
    return (
        read("partsupp")
        .join(parts, "ps_partkey", right_on="p_partkey")
        .join(blamed, "ps_suppkey", "anti", right_on="s_suppkey")
        .group_by("p_brand", "p_type", "p_size", suppliers="count(distinct ps_suppkey)")
        .sort("suppliers", "p_brand", "p_type", "p_size", descending=[True, False, False, False])
    )


def q17(read: Read) -> Flow:
    parts = read("part").where("p_brand = 'Brand#23' and p_container = 'MED BOX'")
    items = read("lineitem").join(parts, "l_partkey", right_on="p_partkey")
    return (
        items.join(items.group_by("l_partkey", usual="avg(l_quantity)"), "l_partkey")
        .where("l_quantity < 0.2 * usual")
        .group_by(yearly="sum(l_extendedprice) / 7.0")
    )


def q18(read: Read) -> Flow:
    large = read("lineitem").group_by("l_orderkey", quantity="sum(l_quantity)").where("quantity > 300")
    return (
        read("orders")
        .join(large, "o_orderkey", right_on="l_orderkey")
        .join(read("customer"), "o_custkey", right_on="c_custkey")
        .select("c_name", "o_custkey", "o_orderkey", "o_orderdate", "o_totalprice", "quantity")
        .sort("o_totalprice", "o_orderdate", descending=[True, False], limit=100)
    )


Q19_CONDITION = """
    l_shipmode in ('AIR', 'AIR REG') and l_shipinstruct = 'DELIVER IN PERSON' and (
        (p_brand = 'Brand#12' and p_container in ('SM CASE', 'SM BOX', 'SM PACK', 'SM PKG')
            and l_quantity between 1 and 11 and p_size between 1 and 5)
        or (p_brand = 'Brand#23' and p_container in ('MED BAG', 'MED BOX', 'MED PKG', 'MED PACK')
            and l_quantity between 10 and 20 and p_size between 1 and 10)
        or (p_brand = 'Brand#34' and p_container in ('LG CASE', 'LG BOX', 'LG PACK', 'LG PKG')
            and l_quantity between 20 and 30 and p_size between 1 and 15))
"""


def q19(read: Read) -> Flow:
    return (
        read("lineitem")
        .join(read("part"), "l_partkey", right_on="p_partkey")
        .where(Q19_CONDITION)
        .group_by(revenue=f"sum({REVENUE})")
    )


def q20(read: Read) -> Flow:
    parts = read("part").where("p_name like 'forest%'")
    shipped = (
        read("lineitem")
        .where("l_shipdate >= date '1994-01-01' and l_shipdate < date '1995-01-01'")
        .join(parts, "l_partkey", "semi", right_on="p_partkey")
        .group_by("l_partkey", "l_suppkey", shipped="sum(l_quantity)")
    )
    excess = (
        read("partsupp")
        .join(shipped, ["ps_partkey", "ps_suppkey"], right_on=["l_partkey", "l_suppkey"])
        .where("ps_availqty > 0.5 * shipped")
    )
    return (
        suppliers_of(read, "CANADA")
        .join(excess, "s_suppkey", "semi", right_on="ps_suppkey")
        .select("s_name", "s_address")
        .sort("s_name")
    )


def q21(read: Read) -> Flow:
    late = read("lineitem").where("l_receiptdate > l_commitdate")
    return (
        late.join(suppliers_of(read, "SAUDI ARABIA"), "l_suppkey", right_on="s_suppkey")
        .join(read("orders").where("o_orderstatus = 'F'"), "l_orderkey", right_on="o_orderkey")
        .join(read("lineitem"), "l_orderkey", "semi", where="l_suppkey <> l_suppkey_right")
        .join(late, "l_orderkey", "anti", where="l_suppkey <> l_suppkey_right")
        .group_by("s_name", waiting="count(*)")
        .sort("waiting", "s_name", descending=[True, False], limit=100)
    )


def q22(read: Read) -> Flow:
    customers = (
        read("customer")
        .select("c_custkey", "c_acctbal", code="substring(c_phone, 1, 2)")
        .where("code in ('13', '31', '23', '29', '30', '18', '17')")
    )
    usual = customers.where("c_acctbal > 0").group_by(usual="avg(c_acctbal)")
    return (
        customers.join(usual, where="c_acctbal > usual")
        .join(read("orders"), "c_custkey", "anti", right_on="o_custkey")
        .group_by("code", customers="count(*)", balance="sum(c_acctbal)")
        .sort("code")
    )


FLOWS = {number: globals()[f"q{number}"] for number in range(1, 23)}
