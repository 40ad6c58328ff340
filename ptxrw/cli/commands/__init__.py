"""One command a module, named as the module is and held in its variable `command`.

A command returns its `Status`, or None for success, and lets the errors of `ptxrw.errors` pass.
`ptxrw --help` imports every module here, so each leaves heavy imports to its function.
"""
