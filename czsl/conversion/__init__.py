"""From the files that the authors of ADE, CSP and CoOp save, to the weights of a czsl model."""
