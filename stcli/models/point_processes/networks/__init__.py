"""The networks that read a whole sequence of events in one pass, a module for each. Their first axis is time."""
