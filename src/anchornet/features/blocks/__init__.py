"""How each term of a formula becomes columns of x."""
