"""Everything that touches the moment matrix, one block of outcomes at a time."""
