"""The stages that learners are built from, one a file.

Each declares its arrays in ``fields`` and binds them once, in a compiled class. A row passes from stage
to stage through the ``row.*`` arrays, so a call carries no data and costs tens of nanoseconds.
"""
