"""What all of czsl builds on: errors, files, devices and processes."""
