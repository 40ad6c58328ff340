"""Pictures of control flow and dataflow, as Graphviz graphs."""
