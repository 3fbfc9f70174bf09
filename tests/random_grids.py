"""Random jobs on grids, each with the answer that the netCDF4 library gives for its input.

A seed draws a series of files and a job. netCDF4 writes each file, and says what it means: which numbers are missing,
what the others stand for, and which dates its times are. A Zarr input is a copy of such a file's stored numbers.
To extend it, add a way to store a variable to `Numbers`, a kind of time to `TIMES`, or a function to `STEPS`.
"""

import math
import random
from dataclasses import dataclass
from typing import NamedTuple

import cftime
import numpy as np
import xarray as xr
import zarr

import hws
from hws.io.grids.netcdf_library import netCDF4

STORES = ["zarr2"] if zarr.__version__ < "3" else ["zarr2", "zarr3"]
FORMATS = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF4", "NETCDF4", "NETCDF4", *STORES]
#: "lat" has a coordinate, "level" is bare, and "history" is empty.
SIZES = {"lat": 3, "level": 2, "history": 0, "ends": 2, "letters": 4}
SHAPES = [
    ("time",),
    ("time", "lat"),
    ("time", "lat", "level"),
    ("time", "level", "level"),
    ("lat", "lat"),
    ("lat",),
    (),
]
#: Classic NetCDF has one dimension that may be empty, and that must come first.
NEWER_SHAPES = [("history", "time"), ("time", "history"), ("history",), ("lat", "time")]
#: The unit, the calendar and the first year. The steps are 200 units apart. With no unit, "time" is a plain number.
TIMES = {
    "bare": None,
    "numbers": (None, None, 0),
    "hours": ("hours", "standard", 2000),
    "across 2262": ("days", "standard", 2260),
    "across 1678": ("days", "proleptic_gregorian", 1676),
    "noleap": ("days", "noleap", 1),
    "360 days": ("days", "360_day", 1990),
    "months": ("months", "standard", 1955),
}


class Seen(NamedTuple):
    """A variable as a library shows it: floats with NaN, or text, which includes dates."""

    dims: tuple
    values: np.ndarray


@dataclass
class Numbers:
    """How a variable is stored."""

    dims: tuple
    dtype: str
    is_packed: bool
    #: The attribute that names the mark for a missing number, "unwritten" for netCDF's own mark, or None.
    mark: str | None
    limits: tuple
    is_unsigned: bool

    @classmethod
    def draw(cls, chance, dims, kind):
        dtype = chance.choice(["i1", "i2", "i2", "i4", "f4", "f8", *([] if "NETCDF3" in kind else ["u2", "i8"])])
        marks = [
            None,
            "_FillValue",
            "missing_value",
            *(["unwritten"] * 2 if "NETCDF" in kind and dtype != "i1" else []),
        ]
        mark = chance.choice(marks)
        limits = chance.choice([(), (), ("valid_range",), ("valid_min",), ("valid_min", "valid_max")])
        is_unsigned = dtype == "i1" and mark == "_FillValue"
        return cls(dims, dtype, dtype[0] != "f" and chance.random() < 0.5, mark, limits, is_unsigned)

    def write(self, group, name, shape, chance, chunks):
        def stored(numbers):
            return np.array(numbers).astype(self.dtype)

        most = 200 if self.is_unsigned else 100
        fill = stored(77) if self.mark == "_FillValue" else None
        variable = group.createVariable(name, self.dtype, self.dims, fill_value=fill, chunksizes=chunks)
        limits = {"valid_range": [10, most - 10], "valid_min": 10, "valid_max": most - 10}
        variable.setncatts({"units": "K"} | {limit: stored(limits[limit]) for limit in self.limits})
        if self.is_packed:
            variable.setncatts({"scale_factor": chance.choice([0.5, 0.01, -2.0]), "add_offset": chance.random()})
        if self.is_unsigned:
            variable.setncattr("_Unsigned", "true")
        if self.mark == "missing_value":
            variable.missing_value = stored(77)
        mark = {None: 50, "unwritten": netCDF4.default_fillvals[self.dtype]}.get(self.mark, 77)
        numbers = [mark if chance.random() < 0.2 else chance.randrange(most) for _ in range(math.prod(shape))]
        variable.set_auto_maskandscale(False)
        if numbers:
            variable[...] = stored(numbers).reshape(shape)


def along_time(dataset):
    return [name for name, it in dataset.data_vars.items() if "time" in it.dims and it.attrs.get("units") == "K"]


def warmed(dataset):
    """Far beyond any valid range, with the attributes kept."""
    warm = {name: dataset.variables[name] for name in along_time(dataset)}
    return dataset.assign({name: (it.dims, it.values.astype(float) + 1000, it.attrs) for name, it in warm.items()})


def measured(dataset):
    return dataset.assign(record=("time", np.full(dataset.sizes["time"], dataset.sizes["time"])))


def late(dataset):
    """Leaves the first records empty."""
    return dataset.isel(time=slice(int((dataset.step < 3).sum()), None))


STEPS = {"copy": None, "warmed": warmed, "measured": measured, "late": late}
CUTS = [{}, {}, {"whole": "time"}, {"overlap": {"time": 2}}, {"tiles": {"time": 3}, "overlap": {"time": 1}}]


class GridJob:
    """Writes its input into the working folder."""

    def __init__(self, seed, kind=None):
        self.chance = chance = random.Random(seed)
        self.kind, self.time = kind or chance.choice(FORMATS), chance.choice(list(TIMES))
        self.ranks, self.step = chance.randint(1, 5), chance.choice(list(STEPS))
        self.lengths = [chance.choice([0, 1, 2, 5, 7]) for _ in range(chance.randint(0, 2))]
        self.lengths.insert(chance.randint(0, len(self.lengths)), chance.randint(4, 8))
        self.has_bounds, self.has_own_epochs, self.has_text = (chance.random() < 0.5 for _ in range(3))
        is_classic = "NETCDF3" in self.kind
        groups = (
            [""] if is_classic else chance.choice([[""], [""], ["", "inner/"], ["inner/", "inner/most/", "other/"]])
        )
        shapes = SHAPES if is_classic else SHAPES + NEWER_SHAPES
        self.variables = {
            f"{chance.choice(groups)}v{number}": Numbers.draw(chance, chance.choice(shapes), self.kind)
            for number in range(chance.randint(1, 5))
        }
        self.chunk = None if is_classic else chance.choice([None, 1, 3])
        self.options = {"split": "time", "numbered": self.time == "bare", "steps": chance.choice([None, None, 1, 2, 4])}
        if self.step != "measured" and not self.options["steps"]:
            self.options |= random.Random(seed).choice(CUTS)
        #: Values for the thresholds of hws, by their addresses.
        self.limits = {
            "hws.io.grids.decoding.LEAST_TABLED_VALUES": chance.choice([1, 1 << 20]),
            "hws.io.grids.spool._IN_MEMORY_BYTES": chance.choice([8, 1 << 10]),
            "hws.io.grids.spool.LEAST_CHUNK_BYTES": (chunk_bytes := chance.choice([8, 1 << 17])),
            "hws.io.grids.mosaic.LEAST_CHUNK_BYTES": chunk_bytes,
            "hws.io.reading.shares.PIECE_BYTES": chance.choice([100, 1 << 26]),
        }
        output = chance.choice(["NETCDF4", "NETCDF4", *STORES])
        self.output = (
            {"path": "out.nc"} if output == "NETCDF4" else {"path": "out.zarr", "zarr_format": int(output[-1])}
        )
        self.files = [f"in{number}.nc" for number in range(len(self.lengths))]
        for number, path in enumerate(self.files):
            self._write(path, number, seed)

    def __repr__(self):
        return "\n".join(f"{name} = {value}" for name, value in vars(self).items() if name != "chance")

    def topology(self):
        topology = hws.Topology("grids")
        flow = topology.read("in*.zarr" if self.kind in STORES else "in*.nc", **self.options)
        (flow.map(STEPS[self.step]) if STEPS[self.step] else flow).write(self.output)
        return topology

    def joined_input(self):
        files = [seen_by_netcdf4(path) for path, length in zip(self.files, self.lengths, strict=True) if length]
        return {
            name: Seen(dims, np.concatenate([file[name].values for file in files], dims.index("time")))
            if "time" in dims
            else Seen(dims, values)
            for name, (dims, values) in files[0].items()
        }

    def expected(self):
        """With `steps`, the lengths of the records are left out: any will do that are the same on all ranks."""
        whole = self.joined_input()
        if self.time == "bare":
            whole["time"] = whole["step"]
        if self.step == "measured" and not self.options["steps"]:
            whole["record"] = Seen(("time",), np.repeat(self.lengths, self.lengths).astype(float))
        for name, (dims, values) in whole.items():
            if "time" in dims and self.step == "late":
                whole[name] = Seen(dims, np.delete(values, range(3), dims.index("time")))
            elif "time" in dims and self.step == "warmed" and name in self.variables:
                whole[name] = Seen(dims, values + 1000)
        return whole

    def _write(self, path, number, seed):
        first, length = sum(self.lengths[:number]), self.lengths[number]
        sizes, steps = SIZES | {"time": length}, np.arange(first, first + length)
        with netCDF4.Dataset(path, "w", format="NETCDF4" if self.kind in STORES else self.kind) as file:
            for dim in sizes.keys() - ({"history"} if "NETCDF3" in self.kind else set()):
                file.createDimension(dim, None if dim == "time" else sizes[dim])
            file.createVariable("lat", "f4", "lat")[:] = [10, 0, -10]
            file.createVariable("step", "i4", "time")[:] = steps
            self._write_time(file, steps, number)
            if self.has_text:
                self._write_text(file, steps)
            for name, numbers in self.variables.items():
                folder, _, leaf = name.rpartition("/")
                group = file.createGroup(folder) if folder else file
                group.title = f"the group /{folder}"
                is_series = "time" in numbers.dims
                chunks = [self.chunk if dim == "time" else sizes[dim] or 1 for dim in numbers.dims]
                chance = self.chance if is_series else random.Random(f"{seed} {name}")  # The same in every file.
                shape = [sizes[dim] for dim in numbers.dims]
                numbers.write(group, leaf, shape, chance, chunks if self.chunk and is_series else None)
        if self.kind in STORES:
            for group in groups_of(path):
                stored = xr.load_dataset(path, group=group, decode_cf=False).drop_encoding()
                stored.to_zarr(path.replace(".nc", ".zarr"), group=group, mode="a", zarr_format=int(self.kind[-1]))

    def _write_time(self, file, steps, number):
        if self.time == "bare":
            return
        unit, calendar, year = TIMES[self.time]
        time, values = file.createVariable("time", self.chance.choice(["f8", "i4"]), "time"), steps * 200
        if unit:
            time.setncatts({"units": f"{unit} since {year:04}-01-01", "calendar": calendar})
        if unit in ("days", "hours") and self.has_own_epochs:
            time.units, values = f"{unit} since {cftime.num2date(number, time.units, calendar)}", values - number
        time[:] = values
        if self.has_bounds:
            time.bounds = "time_bounds"
            file.createVariable("time_bounds", "f8", ("time", "ends"))[:] = values[:, None] + [0, 200]

    def _write_text(self, file, steps):
        """As Argo's files have it: a blank is the fill value."""
        fill = None if self.kind in STORES else b" "
        names = np.array([f"n{step:03}" for step in steps], "S4").view("S1").reshape(-1, 4)
        file.createVariable("name", "S1", ("time", "letters"), fill_value=fill)[:] = names
        file.createVariable("flag", "S1", "time", fill_value=fill)[:] = np.where(steps % 3, b"A", fill or b"B")


def groups_of(path):
    def below(group):
        return [group.path, *(path for child in group.groups.values() for path in below(child))]

    if path.endswith(".zarr"):
        return list(xr.open_groups(path, engine="zarr", decode_times=False))
    with netCDF4.Dataset(path) as file:
        return below(file)


def _as_text(values):
    def text(value):
        if value is None or value != value:
            return ""
        return value.decode().strip() if isinstance(value, bytes) else str(value).replace("T", " ")[:19].strip()

    return np.array([text(value) for value in np.ravel(values).tolist()], object).reshape(np.shape(values))


def seen_by_netcdf4(path):
    """Each variable by its path."""
    seen = {}
    with netCDF4.Dataset(path) as file:
        for group in (file if name == "/" else file[name] for name in groups_of(path)):
            for name, variable in group.variables.items():
                dims, values = variable.dimensions, variable[...]
                described = vars(group["time"] if name == "time_bounds" else variable) | vars(variable)
                units = described.get("units", "")
                if variable.dtype == "S1" and len(dims) > 1:
                    dims, values = dims[:-1], _as_text(netCDF4.chartostring(np.ma.filled(values, b" ")))
                elif variable.dtype in ("S1", str):
                    values = _as_text(values)
                elif "since" in units and "months" not in units:
                    values = _as_text(cftime.num2date(values, units, described["calendar"]))
                else:
                    values = np.ma.filled(np.ma.asarray(values).astype(float), np.nan)
                seen[f"{group.path}/{name}".lstrip("/")] = Seen(dims, values)
    return seen


def seen_by_xarray(path, decodes_times):
    seen = {}
    times = decodes_times and xr.coders.CFDatetimeCoder(use_cftime=True)
    for group in groups_of(path):
        for name, variable in xr.load_dataset(path, group=group, decode_times=times).variables.items():
            # xarray pays no heed to a valid range, so one that is left could hide values from other readers.
            assert not any(attribute.startswith("valid_") for attribute in variable.attrs), name
            values = variable.values.astype(float) if variable.dtype.kind in "iuf" else _as_text(variable.values)
            seen[f"{group}/{name}".lstrip("/")] = Seen(variable.dims, values)
    return seen


def assert_same(found, expected):
    assert sorted(found) == sorted(expected)
    for name, (dims, values) in expected.items():
        assert (found[name].dims, found[name].values.shape) == (dims, values.shape), name
        if values.dtype == object:
            assert found[name].values.tolist() == values.tolist(), name
        else:
            np.testing.assert_allclose(found[name].values, values, rtol=1e-6, err_msg=name)


# Jobs that cut an array anew. Their answer is what xarray gives for the whole array.

#: The coordinate of the dimension "t" that the files share out, given its length.
SERIES = {
    "days": lambda n, chance: np.datetime64("2001-01-01", "ns") + np.arange(n) * np.timedelta64(1, "D"),
    "with a hole": lambda n, chance: np.arange(n) + 30 * (np.arange(n) >= chance.randrange(n)),
    "descending": lambda n, chance: np.linspace(9, -9, n),
    "stations": lambda n, chance: np.array([f"s{number:02}" for number in (5, 9, 1, *range(10, 7 + n))], object),
    "repeated": lambda n, chance: np.array([1, 1, *range(2, n)]),
    "bare": None,
}


def _rebuilt(piece):
    """With no coordinates, attributes or encoding, as a function that works on NumPy arrays would give it."""
    return xr.Dataset({"a": (piece.a.dims, piece.a.values * 2)})


#: A function, and the options that it needs.
FUNCTIONS = {
    "copy": (lambda d: d, {}),
    "rebuilt": (_rebuilt, {}),
    "core": (lambda d: hws.core(d) + 1, {"overlap": {"t": 2}}),
    "rolling": (lambda d: d.a.rolling(t=5, center=True, min_periods=1).mean(), {"overlap": {"t": 2}}),
    "blurred": (lambda d: _rebuilt(d.rolling(y=3, x=3, center=True).sum()), {"overlap": {"y": 1, "x": 3}}),
    "quantiles": (lambda d: d.a.quantile([0.1, 0.9], "t"), {"whole": ["t"]}),
    "anomaly": (lambda d: d[["a"]] - d[["a"]].mean("t"), {"whole": ["t"]}),
    "maps": (lambda d: d.a.max(["y", "x"]).expand_dims(member=[7]), {"whole": ["y", "x"]}),
}


class CutJob:
    """Writes its input into the working folder."""

    def __init__(self, seed):
        chance, values = random.Random(seed), np.random.default_rng(seed)
        self.series, self.function = chance.choice(list(SERIES)), chance.choice(list(FUNCTIONS))
        self.kind, self.ranks = chance.choice(["NETCDF4", "NETCDF3_CLASSIC", *STORES]), chance.randint(1, 4)
        self.lengths = [chance.randint(3, 6), *(chance.choice([1, 2, 5]) for _ in range(chance.randint(0, 3)))]
        sizes = {"t": sum(self.lengths), "y": chance.randint(3, 7), "x": chance.randint(3, 6)}
        dims = chance.choice([("t", "y", "x"), ("t", "y", "x"), ("y", "x", "t")])
        variables = {
            "a": (dims, values.random([sizes[dim] for dim in dims]), {"units": "K"}),
            "mask": (("y", "x"), values.integers(9, size=(sizes["y"], sizes["x"]), dtype="i4")),
            "count": ("t", values.integers(9, size=sizes["t"], dtype="i4")),
        }
        self.whole = xr.Dataset(variables, {"y": values.permutation(sizes["y"]) / 2}, {"title": "random"})
        if SERIES[self.series]:
            self.whole.coords["t"] = SERIES[self.series](sizes["t"], chance)
        self.chunks = [chance.choice([1, 2, 99]) for _ in dims]
        self._write(chance)

        def drawn(needed):
            tiled = [dim for dim in sizes if dim not in needed.get("whole", ()) and chance.random() < 0.5]
            overlap = {dim: chance.randint(0, 4) for dim in sizes if chance.random() < 0.2} | needed.get("overlap", {})
            return {**needed, "tiles": {dim: chance.randint(2, 5) for dim in tiled}, "overlap": overlap}

        #: The options of the reader, and of a `rechunk` after it if there is one.
        self.cuts = [drawn(FUNCTIONS[self.function][1])]
        if chance.random() < 0.35:
            self.cuts.insert(0, chance.choice([{"steps": 2}, drawn({})]))
        self.output = {"path": chance.choice(["out.nc", "out.zarr"]), "compression": chance.choice([None, "gzip"])}
        if chance.random() < 0.4:
            self.output["chunks"] = {"t" if self.function != "quantiles" else "x": chance.choice([-1, 2])}
        self.limits = {
            "hws.io.grids.cutting.PIECE_BYTES": chance.choice([400, 1 << 25]),
            "hws.io.grids.cutting.MOST_PIECE_BYTES": chance.choice([400, 1 << 27]),
            "hws.io.grids.cutting.PORTION_BYTES": chance.choice([100, 1 << 24]),
            "hws.io.grids.cutting.MOST_UNPACKINGS": chance.choice([0, 1.5, math.inf]),
            "hws.io.grids.shuffle.HELD_BYTES": chance.choice([500, 1 << 26]),
            "hws.io.grids.spool._IN_MEMORY_BYTES": chance.choice([8, 1 << 10]),
            "hws.io.grids.writer.BLOCK_BYTES": chance.choice([100, 1 << 26]),
        }

    def __repr__(self):
        return "\n".join(f"{name} = {value}" for name, value in vars(self).items())

    def topology(self):
        topology = hws.Topology("cuts")
        flow = topology.read("in*.zarr" if self.kind in STORES else "in*.nc", split="t", **self.cuts[0])
        for options in self.cuts[1:]:
            flow = flow.rechunk(**options)
        flow.map(FUNCTIONS[self.function][0]).write(self.output)
        return topology

    def expected(self):
        result = FUNCTIONS[self.function][0](self.whole)
        return result if isinstance(result, xr.Dataset) else result.to_dataset()

    def _write(self, chance):
        names = list(range(len(self.lengths)))
        if self.series in ("days", "with a hole", "descending"):  # Their coordinates say how they follow each other.
            chance.shuffle(names)
        for name, stop, length in zip(names, np.cumsum(self.lengths), self.lengths, strict=True):
            part = self.whole.isel(t=slice(stop - length, stop))
            chunks = tuple(map(min, self.chunks, part.a.shape))
            if self.kind in STORES:
                part.to_zarr(f"in{name}.zarr", zarr_format=int(self.kind[-1]), encoding={"a": {"chunks": chunks}})
            else:
                encoding = {"a": {"chunksizes": chunks}} if self.kind == "NETCDF4" else {}
                part.to_netcdf(f"in{name}.nc", format=self.kind, encoding=encoding)
