"""TransformSpec, steps and recipes."""
