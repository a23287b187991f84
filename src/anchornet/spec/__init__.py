"""What the user asks for: a formula, roles and options."""
