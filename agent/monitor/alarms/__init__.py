"""From verdicts to events: debouncing, each alarm's lifecycle, and its evidence."""
