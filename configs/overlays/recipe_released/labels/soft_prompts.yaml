labels:
  object_placeholder: true
