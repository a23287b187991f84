"""The model file: its bytes, its contents under stated names, and its earlier formats."""
