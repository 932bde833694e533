"""The scikit-learn classes, their fit, and the fitted distribution that answers for them."""
