"""Users' tables to document fields: reading, typing, and joining rows to images."""
