"""The report of a results folder, and comparing and merging such folders."""
