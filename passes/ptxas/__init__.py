"""The rules that report code which certain releases of ptxas miscompile or crash on."""
