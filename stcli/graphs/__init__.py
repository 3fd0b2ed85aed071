"""Graphs between nodes, and the operators that models derive from them."""
