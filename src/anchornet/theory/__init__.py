"""Networks' priors, their kernels, and proved bounds on width and risk."""
