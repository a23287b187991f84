"""Whether later rows are still like those that a fit was trained on."""
