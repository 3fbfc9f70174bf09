import numpy as np
import pytest
import xarray as xr

import hws.io.grids.netcdf_library  # noqa: F401 (before xarray loads netCDF4, which would disturb later tests of h5py)


@pytest.fixture
def sea(files):
    """90 days on a small grid, with land, bounds, a mask and coordinates of every kind."""
    chance = np.random.default_rng(1)
    days = np.datetime64("2001-01-01T12", "ns") + np.arange(90) * np.timedelta64(1, "D")
    land = chance.random((12, 30)) < 0.2
    variables = {
        "sst": (("time", "lat", "lon"), np.where(land, np.nan, chance.normal(15, 5, (90, 12, 30))), {"units": "degC"}),
        "warm": (("time", "lat", "lon"), chance.random((90, 12, 30)) < 0.5),
        "ships": ("time", chance.integers(0, 9, 90)),
        "depth": (("lat", "lon"), chance.random((12, 30), np.float32)),
        "time_bnds": (("time", "nv"), days[:, None] + np.array([-12, 12], "m8[h]")),
        "crs": ((), 0, {"grid_mapping_name": "latitude_longitude"}),
    }
    coordinates = {
        "time": ("time", days, {"bounds": "time_bnds"}),
        "lat": ("lat", np.linspace(55, -55, 12), {"units": "degrees_north"}),
        "lon": np.arange(30) * 12,
        "area": (("lat", "lon"), chance.random((12, 30))),
        "crew": ("time", [f"crew {day % 4}" for day in range(90)]),
        "height": 2.0,
    }
    whole = xr.Dataset(variables, coordinates, {"title": "synthetic", "version": 3})
    whole.time.encoding["units"] = "hours since 2001-01-01"
    return whole
