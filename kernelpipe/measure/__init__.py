"""Building and measuring variants through workers, with the store in front."""
