- id: ptxrw
  name: ptxrw lint
  description: Find hazards in PTX, and what ptxas would refuse.
  entry: ptxrw lint --force-exclude
  language: python
  files: '\.ptx$'
  require_serial: true # ptxrw spreads the files over the cores itself

- id: ptxrw-fix
  name: ptxrw fix
  description: Apply the fixes that are proved.
  entry: ptxrw fix --in-place --force-exclude
  language: python
  files: '\.ptx$'
  require_serial: true
