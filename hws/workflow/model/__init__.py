"""What all parts of a workflow speak of: tuples, activities, activations, params and events."""
