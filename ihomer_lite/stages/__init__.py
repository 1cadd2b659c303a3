"""The stages that learners are built from, one a file."""
