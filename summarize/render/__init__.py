"""Turns a view into text or a picture. The files here are shared by the formats in the folders."""
