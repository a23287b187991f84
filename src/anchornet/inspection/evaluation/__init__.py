"""How well a model predicts a user's own rows."""
