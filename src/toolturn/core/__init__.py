"""Messages, events and the state machine. No I/O, clock or randomness."""
