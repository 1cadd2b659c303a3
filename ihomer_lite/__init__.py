"""Online multi-label learners in fixed memory."""
