"""What a fit records about itself, and its checks of itself."""
