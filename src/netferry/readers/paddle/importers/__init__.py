"""One importer for each Paddle op, under its PIR name; a module for each family."""
