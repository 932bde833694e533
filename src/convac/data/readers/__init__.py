"""From files to samples: `training_files` for `fit`, `model_inputs` for a fitted model."""
