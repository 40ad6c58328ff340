"""Control flow and dataflow facts about one function."""
