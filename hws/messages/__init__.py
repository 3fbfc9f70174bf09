"""What hws may show of the user's values: no `secrets`, and of a record only one of the `previews`."""
