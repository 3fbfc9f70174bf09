import importlib.util
import os
import sys

if sys.modules["hws"].__spec__.origin is None:  # type: ignore[union-attr]
    # Python has taken a folder named hws here, such as a clone, for the package, and then found this file elsewhere.
    spec = importlib.util.spec_from_file_location("hws", os.path.join(os.path.dirname(__file__), "__init__.py"))
    assert spec and spec.loader
    sys.modules["hws"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["hws"])

from hws.cli import main

sys.exit(main())
