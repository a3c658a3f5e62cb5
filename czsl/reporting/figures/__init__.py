"""The figures of the report and of czsl retrieve."""
