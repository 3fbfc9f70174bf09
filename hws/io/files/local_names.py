"""See `folders`."""

from hws.io.files.folders import matching_folders as matching_folders
