"""Hoeffding adaptive trees, and the ensembles made of them."""
