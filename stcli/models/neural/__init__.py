"""Neural networks for series, and the trainer that they share with the neural point processes."""
