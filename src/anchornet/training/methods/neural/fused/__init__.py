"""Training the default network on the CPU in compiled loops, which remove torch's cost for each operation."""
