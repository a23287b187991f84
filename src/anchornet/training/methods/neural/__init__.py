"""Finite anchored networks: their parts, their training loop and their posterior, for `erm`, `svi` and `hmc`."""
