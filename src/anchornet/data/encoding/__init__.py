"""From typed columns to the numbers that methods see."""
