"""Linear models, and the small network that steps along their inverse covariance."""
