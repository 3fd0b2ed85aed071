"""Read another tool's forecast into the `Forecast` type of a task."""
