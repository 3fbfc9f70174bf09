"""The user's Python objects, code and values alike: finding, reading, copying and comparing them.

`references` loads them by name, and `user_code` tells them from a library's. `signatures` and `generators` read
functions and random generators. `copying` is the one pickler, `digests` the one digester, and `stored_names` loads
pickles that are older than the code.
"""
