"""The pipeline from the user's node and edge tables to a data set. ``pipeline`` runs its steps:

1. ``joined_tables`` reads the files into one node table and a list of edge tables.
2. ``example_builders`` joins the edges, times and labels, and lists the task's candidate examples.
3. ``splitting`` selects a splitter of `gnnrun.splits`, and derives the rows that training may see.
4. ``fitting`` fits a `TableTransformer` on those rows. A trained run loads its own instead.
5. ``transformer`` turns any tables into graphs and features, on which the builder puts examples.
"""
