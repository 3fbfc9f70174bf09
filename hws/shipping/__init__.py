"""Takes a job that was built in Python to other processes, as it is at the call.

`parcels` packs and unpacks it. `packer` copies the code that they cannot import, and `settings` what the script has
changed in the modules that they can.
"""
