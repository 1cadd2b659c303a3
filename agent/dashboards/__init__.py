"""What people look at: the live table, and Home Assistant."""
