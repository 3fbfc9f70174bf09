"""What ranks decide together: refusals, pauses, and the end of the job."""
