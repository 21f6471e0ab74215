"""KVM and QEMU, through `virsh`."""
