import hws

topology = hws.Topology("q3", params={"data": "."})
builders = topology.read("${data}/customer.parquet").where("c_mktsegment = 'BUILDING'")
orders = topology.read("${data}/orders.parquet").where("o_orderdate < date '1995-03-15'")
items = topology.read("${data}/lineitem.parquet").where("l_shipdate > date '1995-03-15'")
sold = items.join(orders.join(builders, "o_custkey", right_on="c_custkey"), "l_orderkey", right_on="o_orderkey")
totals = sold.group_by("l_orderkey", "o_orderdate", "o_shippriority", revenue="sum(l_extendedprice * (1 - l_discount))")
totals.sort("revenue", "o_orderdate", descending=[True, False], limit=10).write("out.parquet")
