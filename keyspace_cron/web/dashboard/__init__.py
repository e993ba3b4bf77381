"""The pages that show operators what the jobs are doing."""
