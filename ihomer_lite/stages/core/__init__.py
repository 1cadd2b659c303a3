"""Stages around the predictors: rows in and out, scaling, calibration, thresholds and bookkeeping."""
