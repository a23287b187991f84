"""A learner for each stage."""
