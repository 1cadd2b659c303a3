"""Fault names, taught as users teach them: by one work order for each fault.

python -m benchmarks.naming [sets] [parts] [untaught] [repairs] [--data FOLDER] [--seed N]

FOLDER has a folder for each set, with log.csv.gz, orders.csv and truth.csv.gz (row, then each fault).
"""
