"""The running assets, their feeds, and the loop that gives them their frames."""
