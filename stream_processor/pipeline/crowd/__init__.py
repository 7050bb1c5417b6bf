"""The crowd stage: jobs that turn the devices' results into public views and files."""
