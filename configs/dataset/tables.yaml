# Your own files. docs/tables.md says how they are read, and docs/columns.md what their values mean.
_target_: gnnrun.datasets.from_tables
nodes: null # a file, or a list of files and entries; null takes the nodes from the edges
edges: null # the same; an entry is such as {path: e.csv, relation: buys, split: test}
examples: null # a file with the labels, by id, by src and dst, or by graph; else null
node_header: null # the columns' names, for a file that has none
edge_header: null
src_type: null # the types of the edges' ends, where the edge files don't give them
dst_type: null
unknown_nodes: error # for an id that the node file lacks: error | add | drop
literal: false # true infers nothing from names, sees no comments among rows, and normalizes no id
columns: # what your files call each of these
  id: id
  type: type
  graph: graph
  split: split
  src: src
  dst: dst
  relation: relation
  weight: weight
  src_type: src_type
  dst_type: dst_type
  time: auto # a name splits by time; auto: for edges and links with no split, their sole time column
directed: auto # auto: as the file declares; else true for several relations within a node type
label: null # a column, or a list of columns of 0 and 1
label_source: [] # for task=edge: columns that the label is made from, inputs only where it is one
label_kind: auto # auto | class | multilabel | number
unlabelled: null # label values that mean "no label", besides an empty cell
include: [] # columns to use, whatever they look like
exclude: []
numeric: [] # columns of quantities, even if they have leading zeros
categorical: [] # columns whose numbers are names, such as product codes
text: [] # columns of free text, whatever they look like
tags: [] # columns that list tags, whatever they look like
text_model: null # a sentence-transformers model for free text; null: TF-IDF
date_order: auto # auto | day_first | month_first
time_format: auto # for dates written as digits: auto | number | spreadsheet | a format such as %y%m%d
duration_unit: seconds # of typed durations: seconds | stored, which is the unit of their Arrow type
check_ranges: true # refuse new tables whose numbers seem to be in other units
scale: true # false takes numbers as they are
featureless: auto # for a type with no usable column: auto | vectors | structure
validation: null # the fraction held out for validation; null: 0.2, or what the split column says
split_seed: 0
split_times: null # with time: [T1,T2], when validation and the test begin; null: 60/20/20
label_delay: auto # with time: how soon a label is known, such as 30d; see docs/time.md
decimal: auto # auto | point | comma
encoding: utf-8
