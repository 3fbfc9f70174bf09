"""Imports netCDF4 without its change to the environment.

It points HDF5_PLUGIN_PATH at its own plugins, and has read that when its import ends. Left set, the variable would make
h5py, in this process or a child, load plugins that were built for another copy of HDF5.
"""

import os

_was_set = "HDF5_PLUGIN_PATH" in os.environ

import netCDF4  # noqa: E402

if not _was_set:
    os.environ.pop("HDF5_PLUGIN_PATH", None)

__all__ = ["netCDF4"]
