"""Decides what to build and drop, by the plans of sds.models or at a user's word."""
