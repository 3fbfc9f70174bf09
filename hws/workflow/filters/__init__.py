"""The filters and writers that a workflow compiles to."""
