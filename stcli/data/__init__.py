"""Series and event sequences, their readers, the download catalog and synthetic data."""
