"""HDF5, and the netCDF-4 and pandas files that are stored in it."""
