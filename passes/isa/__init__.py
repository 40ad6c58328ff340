"""The rules that report PTX which ptxas would refuse."""
