"""The rules of a turn, as transitions of plain data. No I/O, clock or randomness."""
