"""NetCDF and Zarr, whose records are xarray Datasets. xarray opens and decodes; hws shares, orders and resumes.

Files or pieces are noted in a catalogue (spool.py), and joined into a mosaic (axes.py, mosaic.py). A writer stores the
mosaic chunk by chunk. `whole`, `tiles` and `overlap` cut it anew (cutting.py), and its parts then move (shuffle.py).
"""
