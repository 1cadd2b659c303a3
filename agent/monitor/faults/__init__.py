"""Naming faults: the model, its training from work orders, the label journal and the history."""
