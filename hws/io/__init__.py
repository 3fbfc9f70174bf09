"""Files as streams with one end: readers are deliverers, writers are senders. `formats` names them all."""
