"""A live experiment: named arms, one choice at a time, and feedback whenever it comes."""
