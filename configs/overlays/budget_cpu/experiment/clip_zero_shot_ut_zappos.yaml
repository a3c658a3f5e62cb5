feasibility:
  vectors: null
