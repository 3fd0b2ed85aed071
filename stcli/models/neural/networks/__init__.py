"""One module per published architecture. Their keys are in `settings`."""
