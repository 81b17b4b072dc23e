"""Loading a bundle on a device, and running it."""
