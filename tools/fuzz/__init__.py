"""A seeded, structure-aware mutation fuzzer for each of netferry's parsers."""
