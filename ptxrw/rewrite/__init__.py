"""Runs rules, and applies the fixes that they propose by translation validation.

    passes, known_faults   what a rule is written against; `queries` and `splicing` are its tools
    peepholes              rules that are written as patterns
    catalogue, runner      find the rules and run them
    inspection, repair     the two drivers: one reports, and the other fixes until nothing is left to fix
    validation             the check that every edit goes through

No rule is trusted. Its edits are applied to the text, which is parsed and checked again, and a safe fix is used only
once the new function is proved to refine the old one. A wrong rule can give a wrong finding, but no wrong safe fix.
"""
