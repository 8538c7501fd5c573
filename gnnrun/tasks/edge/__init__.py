"""Edge classification and regression."""
