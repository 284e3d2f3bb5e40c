"""Saved objects that show a collection in Kibana, and their import."""
