"""The families of features that a leaf can have. `family.py` says what each provides."""
