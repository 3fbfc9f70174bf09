"""What hws needs of Python and of the system, apart from streams. It imports nothing else of hws.

| of | modules |
|---|---|
| the user's code and values | `user_code`, `references`, `signatures`, `generators`, `copying`, `digests`, `returns` |
| processes | `children`, `processes`, `owners`, `exit_cleanup` |
| files | `staging`, `spill`, `json_files`, `memory_files`, `stored_names` |
| messages | `errors`, `secrets`, `previews` |
"""
