"""`laneway pr`: the batch branch as a pull request, and its reviewers' feedback as revisions. Blocking."""
