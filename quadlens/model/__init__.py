"""The maths, arrays in and out: landmarks, layout, quadtree and ASDPQ."""
