- id: policyengine-lint
  name: policyengine lint
  description: Check a policy against its tools' schemas. Give the policy's path in `args`.
  entry: policyengine lint
  language: python
  files: \.(ya?ml|json)$
  pass_filenames: false
