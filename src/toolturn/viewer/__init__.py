"""A read-only page over stored runs and eval reports."""
