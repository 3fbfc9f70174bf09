"""The lasting names that only the checkpoints of earlier releases have, and what is loaded for each.

`hws.objects.stored_names` has those that are still written.
"""

ADDRESSES = {
    "checkpoint.Extent": "hws.scheduler.checkpoint.store:Extent",
    "csv.Line": "hws.migrations.reading:NumberedRow",
    "csv.Row": "hws.migrations.reading:NumberedRow",
    "endless.StrayWords": "hws.migrations.reading:StrayWords",
    "files.Fingerprint": "hws.io.writing.live:Fingerprint",
    "files.Position": "hws.migrations.reading:CountedItems",
    "files.Progress": "hws.migrations.writing:LivePosition",
    "knn.Tree": "hws.filters.knn.scanning:KdTree",
    "routes.Broadcast": "hws.streams.routes:Broadcast",
    "routes.Labeled": "hws.streams.routes:Labeled",
    "routes.Local": "hws.streams.routes:Local",
    "routes.RoundRobin": "hws.streams.routes:RoundRobin",
    "tables.IntegerCounts": "hws.migrations.totals:IntegerCounts",
    "tables.PartialSums": "hws.migrations.totals:PartialSums",
    "tables.RunningTotals": "hws.migrations.totals:RunningTotals",
    "tables.TotalsTable": "hws.migrations.totals:TotalsTable",
    "windows.Grid": "hws.filters.windows.timed:Grid",
    "windows.Keys": "hws.filters.windows.totals:KeyPicker",
}
