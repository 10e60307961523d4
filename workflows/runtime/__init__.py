"""What any job needs: its allocation, logs, exit code, and a way to run a Nipype graph."""
