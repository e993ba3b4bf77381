"""What users write and read: jobs, groups, hosts and runs. No I/O."""
