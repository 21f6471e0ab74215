"""Backends: one small interface over Xen, libvirt and plug-in hosts."""
