"""What lies in SDS_HOME, for those who have no server at hand."""
