"""What a user declares, and the checks that values pass on their way in."""
