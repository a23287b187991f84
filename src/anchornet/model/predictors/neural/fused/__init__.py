"""The default network as compiled loops."""
