"""The review of campaign workers' submissions."""
