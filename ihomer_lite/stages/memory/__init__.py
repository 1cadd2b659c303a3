"""The exemplar memory, and the stages that search it."""
