"""Recognising a taught episode: by how its channels moved together, or by the direction they went in."""
