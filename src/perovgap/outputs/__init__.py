"""Readers of the output of DFT codes, and the one definition of band edges."""
