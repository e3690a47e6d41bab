"""Kueue's API and the job lifecycle. `controller` ties the parts together; start reading there."""
