"""What people see of a job: progress, the summary, pictures and the HTML report.

Every run imports `progress` and `summary`, so those two load no library until they need it.
"""
