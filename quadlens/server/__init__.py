"""The HTTP gateway and the explorer page."""
