"""Finding start values for a user's model, and better ones where those given fail."""
