"""Whether to trust a fit: the four-step protocol, the diagnostics of its regime, and the page that shows them."""
