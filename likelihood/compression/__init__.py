"""A few weighted samples whose sums stand in for many."""
