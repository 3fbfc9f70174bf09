"""NetCDF and Zarr, whose records are xarray Datasets. xarray opens and decodes; hws shares, orders and resumes.

reader.py   cuts each file into records, or joins the files
cutting.py  cuts a joined array as `whole`, `tiles` and `overlap` ask
shuffle.py  moves the parts of the new pieces together, within an instance or among all
plain.py    shows a bare array to the reader as a Dataset
groups.py   holds a file's groups in one Dataset, and takes them apart again
decoding.py from a variable's stored numbers to its values
packed.py   decodes packed integers quickly
classic.py  notices a truncated classic NetCDF file
stores.py   finds the Zarr stores that a path names
spool.py    keeps the pieces that a writer gets, until all have come
times.py    gives the times of all pieces one type
axes.py     from the pieces' coordinates to the output's
mosaic.py   where each piece goes, and the output's values chunk by chunk
writer.py   what the two writers share; netcdf.py and zarr.py have the rest of each format
"""
