"""The graph and feature stores, and the records that data sets, tasks and models share."""
