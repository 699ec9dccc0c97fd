"""Calling a library. Nothing here imports Snakemake, pandas or pyarrow."""
