"""Datasets: creating and opening them, handles, and replay after a lost race."""
