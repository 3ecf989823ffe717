"""The functions that a DSP's firmware gives to libraries, written in Python."""
