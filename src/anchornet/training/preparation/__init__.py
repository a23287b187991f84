"""From a spec and a table to what a method needs."""
