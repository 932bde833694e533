"""The shallow members of a table's model: mixtures of Gaussians with covariance, and forests."""
