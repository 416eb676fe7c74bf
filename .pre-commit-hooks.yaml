- id: policyengine-lint
  name: policyengine lint
  description: Check a policy against its tools' schemas. Give the policy's path in `args`.
  entry: policyengine lint
  language: python
  always_run: true  # `files` would miss a commit that only deletes one
  pass_filenames: false
