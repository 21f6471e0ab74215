"""Xen, through `xl`, `xentop` and xenstore."""
