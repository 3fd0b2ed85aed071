"""Scalers, seasonal profiles, calendar features and windows, shared by all models."""
