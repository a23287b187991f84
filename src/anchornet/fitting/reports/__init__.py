"""What users ask of a fit: its summary and checks, its tables, and its effects."""
