"""Readers, writers, the column schema and the blob generator."""
