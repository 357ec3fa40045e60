"""Opens many netCDF files as one xarray Dataset, and reads its variables through the read path."""
