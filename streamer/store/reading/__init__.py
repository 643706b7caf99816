"""Moves the rows of a track from its files to the device, or checks them on the host."""
