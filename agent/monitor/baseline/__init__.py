"""What is normal for an asset, and how far a frame lies from it."""
