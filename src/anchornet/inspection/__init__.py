"""What users ask of a model."""
