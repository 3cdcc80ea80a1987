"""The data: events, injections and posteriors, with their readers and writers."""
