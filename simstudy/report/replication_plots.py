"""Figures of single replications: zipper plots and distributions."""
