"""One codec for each dialect, the service table and the one transport."""
