"""What follows from one fit."""
