"""What the front ends on data frames share: reading columns, and reporting estimates."""
