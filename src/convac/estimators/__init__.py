"""The scikit-learn classes and the model file."""
