"""Which rows are held out together."""
